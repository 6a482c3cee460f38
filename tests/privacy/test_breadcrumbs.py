import json

import pytest

from compat_http.breadcrumbs import LEFT_OUT, Breadcrumbs
from tests.service import running


def kept(metadata, *listed):
    return json.loads((Breadcrumbs(listed) if listed else Breadcrumbs()).of(metadata))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ((), {"via": "direct", "fromTask": "Draft", LEFT_OUT: "ssn, customerName, dsn, team_name"}),
        (
            ("--breadcrumb-keys=via,team_*",),
            {"via": "direct", "team_name": "red", LEFT_OUT: "fromTask, ssn, customerName, dsn"},
        ),
        (("--breadcrumb-keys=",), {LEFT_OUT: "via, fromTask, ssn, customerName, dsn, team_name"}),
    ],
)
def test_listed_keys_are_kept_and_the_others_are_named(flags, expected):
    private = {"ssn": "SECRET", "customerName": "SECRET", "dsn": "postgres://app:SECRET@db/orders"}
    with running("sidecar", *flags) as sidecar:
        sidecar.ring("ab", 5, via="direct", fromTask="Draft", **private, team_name="red")
        sidecar.stop()
        assert sidecar.report()[0]["evidence"]["breadcrumbs"]["a->b"] == expected
        assert not [path for path in sidecar.run_dir.iterdir() if b"SECRET" in path.read_bytes()]


@pytest.mark.parametrize(
    "value",
    [
        {"ssn": "078-05-1120"},
        ["078-05-1120"],
        "a long text " * 10,
        "Rotate sk-abcdef123456",
        "Server=db Password=hunter2",
        "Send Bearer abcdef1234567890",
        "Write to ann@example.com",
        2**70,
        float("nan"),
    ],
)
def test_a_listed_key_does_not_keep_what_is_no_label(value):
    assert kept({"title": value}) == {LEFT_OUT: "title"}


@pytest.mark.parametrize("value", ["task-1234567", "Reset a password", "Count the tokens: part 2", "Why?", 0, False])
def test_ordinary_labels_are_kept(value):
    assert kept({"title": value}) == {"title": value}


def test_a_listed_url_loses_its_credentials():
    assert kept({"dsn": "postgres://app:hunter2@db/orders?sslkey=x"}, "dsn") == {"dsn": "postgres://db/orders"}


def test_keys_that_are_data_or_too_many_are_only_counted():
    assert kept(dict.fromkeys(("ann@example.com", "user_48151623", "k" * 41), 1)) == {LEFT_OUT: "3 not named"}
    many = kept({f"k{number}": 1 for number in range(50)} | {"taskId": "t"})
    assert many == {"taskId": "t", LEFT_OUT: ", ".join([*(f"k{number}" for number in range(12)), "38 not named"])}
