"""What an excerpt leaves out, wherever in the text it stands, and what it keeps."""

import pytest

from engine.content.excerpts import MAX_LENGTH, READ_BYTES, RecentExcerpts, excerpt_of

SECRETS = [
    ('{"user":"a","password":"two words"}', "words"),
    (r'{"body":"{\"client_secret\": \"plum\"}"}', "plum"),
    ('{"apiKey":["plum","pear"]}', "pear"),
    ('{"name":"DB_PASSWORD","value":"plum"}', "plum"),
    ("export AWS_SECRET_ACCESS_KEY=plum", "plum"),
    ("the password is plum", "plum"),
    ("<token>plum</token>", "plum"),
    ("psql --password plum", "plum"),
    ("curl -u ann:plum x.test", "plum"),
    ("Cookie: a=b; sid=plum", "plum"),
    ("sent Bearer plumplum", "plum"),
    ("sent Basic YW5uOnB3", "YW5u"),
    ("postgres://ann:plum/p@ss@db/app", "plum"),
    ("https://plum@git.test/r", "plum"),
    ("ann:plum@db:5432", "plum"),
    ("https://x.test/?a=1&key=plum", "plum"),
    ("write to plum.o'neil+x@example.co.uk", "plum"),
    ("to=plum%40example.com", "plum"),
    ("use sk-" + "plumplum", "plum"),
    ("use ghp_" + "plumplum", "plum"),
    ("card 4111 1111 1111 1111", "4111"),
    ("id 078-05-1120", "078"),
    ("-----BEGIN PRIVATE" + " KEY-----\nplum\npear", "plum"),
    ("wJalrXUtnF/MI7K7MDENG/bPxRf9CYq2", "Jalr"),
    ("d41d8cd98f00b204e9800998ecf8427e", "d41d"),
]


@pytest.mark.parametrize(("text", "secret"), SECRETS)
def test_a_secret_is_left_out_wherever_the_text_is_cut(text, secret):
    for before in (0, *range(MAX_LENGTH - 50, MAX_LENGTH, 3)):
        assert secret not in excerpt_of(f"{'.' * before} {text}".encode())
    for before in range(READ_BYTES - 50, READ_BYTES):
        assert secret not in excerpt_of(f"{' ' * before}{text} and so on".encode())


@pytest.mark.parametrize(
    "text",
    [
        '{"author":"Ann","max_tokens":100,"path":"src/loopsight/history/excerpt_rows.py"}',
        "Error: HTTP 403 from https://api.example.com:8443/v1/orders/1234",
        "3 passed, 1 failed: test_orders_are_listed raised ConnectionRefusedError",
    ],
)
def test_ordinary_text_stays(text):
    assert excerpt_of(text.encode()) == text


def test_a_long_text_is_cut():
    assert excerpt_of(b"word " * 9000) == ("word " * 40)[: MAX_LENGTH - 1] + "…"


def test_texts_with_one_sketch_never_get_each_others_words():
    recent = RecentExcerpts()
    for text in (b"Dear Ann, hello", b"Dear Bob, hello", b"Dear Ann, hello"):
        recent.add_sketched(b"mark", text)
    assert recent.get(b"mark") == "Dear …"
