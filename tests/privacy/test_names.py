import json
from urllib.parse import quote

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.steps import clip, clip_id
from tests.inputs import builders as b
from tests.service import running
from tests.spans.driver import Driver, agent, chat, span, tool

URL = "https://ann:SECRET@api.test/v1?api_key=SECRET#SECRET"
BARE = "https://api.test/v1"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (URL, BARE),
        ("GET https://api.test/v1?SECRET and more", "GET https://api.test/v1"),
        ("https://api.test#SECRET", "https://api.test"),
        ("https://api.test?to=a@b.test&key=SECRET", "https://api.test"),
        ("https://[::1]/v1?to=a@b.test&key=SECRET", "https://[::1]/v1"),
        ("https://SECRET@git.test/repo", "https://git.test/repo"),
        (f"https://ann:{'SECRET' * 100}@api.test", "https://api.test"),
        ("redis://:SEC@RET@cache:6379", "redis://cache:6379"),
        ("postgres://app:SE/C?R#ET@db/orders", "postgres://db/orders"),
        ("jdbc:sqlserver://db;password=SECRET", "jdbc:sqlserver://db"),
        ("app:SECRET@db:5432", "db:5432"),
        ("api.test/v1?SECRET", "api.test/v1"),
        ("search?api_key=SECRET", "search"),
        ("callback#access_token=SECRET", "callback"),
        ("?key=SECRET", "?"),
    ],
)
def test_a_url_in_a_name_loses_its_credentials(name, expected):
    assert clip(name) == expected


@pytest.mark.parametrize(
    "name",
    [
        *("worker#2", "C# reviewer", "ready?", "org/repo#12", "Mailer#send", "@scope/tool", "ann@example.com"),
        *("vertex:claude-sonnet-4@20250514", "workers-ai:@cf/meta/llama", "agent:main:whatsapp:123@g.us"),
        *("https://social.test/@ann", "https://social.test:8443/@ann", "plan; then act"),
        "https://docs.test reader #2",
    ],
)
def test_ordinary_names_and_ids_stay(name):
    assert clip(name) == clip_id(name) == name


@settings(max_examples=2000)
@given(st.lists(st.sampled_from(["://", "a", "1", "b" * 120, *":/@?#;= ."]), max_size=14).map("".join))
def test_what_was_stored_reads_back_the_same(name):
    assert clip(clip(name)) == clip(name)
    assert clip_id(clip_id(name)) == clip_id(name)


def assert_bare(stored):
    text = msgspec.json.encode(stored).decode()
    assert BARE in text
    assert "SECRET" not in text


@pytest.mark.parametrize(
    "spans",
    [
        [tool(URL, 0, 1)],
        [agent(URL, 0, 1)],
        [span(f"execute_tool {URL}", 0, 1, {"gen_ai.operation.name": "execute_tool"})],
        [span(f"invoke_agent {URL}", 0, 1, {"gen_ai.operation.name": "invoke_agent"})],
        [tool("transfer", 0, 1, {"gen_ai.transfer.target.name": URL})],
        [chat(0, 1, {"gen_ai.request.model": URL})],
        [chat(0, 1, {"gen_ai.conversation.id": URL})],
        [chat(0, 1, {"gen_ai.output.messages": json.dumps([{"parts": [{"type": "tool_call", "name": URL}]}])})],
    ],
)
def test_names_in_spans(spans):
    driver = Driver().send(*spans).flush()
    assert_bare([driver.journal, driver.steps])


def test_names_in_log_events():
    sink = b.Sink(live=False)
    events = [b.claude_event("tool_result", 0, tool_name=URL), b.claude_event("api_request", 1, model=URL)]
    sink.send(b.logs(events, service=URL))
    sink.receiver.flush()
    assert_bare(sink.steps)


@pytest.mark.parametrize("entries", [b.claw_lap(0, URL), [b.claude_reply(0, "m", b.tool_use("t", URL))]])
def test_names_in_transcripts(tmp_path, entries):
    (tmp_path / "s.jsonl").write_text(b.jsonl(entries))
    assert_bare(b.analyze(tmp_path / "s.jsonl").steps)


def test_conversations_that_differ_only_in_a_query_stay_apart_and_can_be_asked_about():
    first, second = (f"{BARE}?chat=SECRET{number}" for number in (1, 2))
    with running("sidecar", "--prevent=cyclic_delegation", "--prevent-max-rotations=3") as sidecar:
        assert 409 in sidecar.ring([URL, "b"], 6, sessionId=first)
        assert sidecar.ingest(URL, "b", sessionId=second).status == 204
        asked = [sidecar.get(f"/api/conversations/{quote(id, safe='')}/verdict").status for id in (first, second)]
        assert asked == [409, 200]
        assert_bare(sidecar.summary())
