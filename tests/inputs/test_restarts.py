"""Wherever a run is cut, and whether or not its last requests are sent again, it ends as the unbroken run does."""

import itertools
import json
import random
import time

import pytest

from engine.steps import ModelCall
from loopsight.runtime import journal_lanes
from loopsight.storage.intake_journal import Lane
from otel_receiver.entries import SpansRead
from otel_receiver.scalars import time_of
from tests.inputs.builders import (
    T0,
    TRACE,
    chat_span,
    claude_event,
    claude_lap,
    claude_user,
    claw_lap,
    jsonl,
    logs,
    record,
    span,
    traces,
)
from tests.inputs.restarts import DATA, ENDINGS, Cut, Request, Restartable, lines_of, play
from tests.inputs.test_log_events import INFERENCE, assert_balanced, forwarded
from tests.service import eventually, running

CUTS = [Cut(ending, resend) for ending in ENDINGS for resend in (False, True)]
MAX_CUTS = 12
"""In one run of a capture. A shorter capture is cut after every request."""
CAPTURES = sorted(
    str(path.relative_to(DATA)).removesuffix(".jsonl.gz")
    for pattern in (
        "captures/*/*.jsonl.gz",
        "recordings/[cg]*/loop_same-*.logs.jsonl.gz",
        "recordings/*/loop_same-*.traces.jsonl.gz",
        "oma-http/*.jsonl.gz",
    )
    for path in DATA.glob(pattern)
)


def request(body, pause=0.125):
    return Request("/v1/logs" if "resourceLogs" in body else "/v1/traces", json.dumps(body).encode(), pause)


def recorded(name):
    bodies = [json.loads(line) for line in lines_of(DATA / f"{name}.jsonl.gz")]
    if "path" not in bodies[0]:
        return list(map(request, bodies))
    return [Request(each["path"], json.dumps(each["body"]).encode()) for each in bodies[:-1]]


def rebatched(requests, chance):
    """The same spans or log records in other requests, with pauses that are shorter and longer than their waits."""
    if requests[0].route in ("/trace", "/ingest"):
        return [each._replace(pause=chance.uniform(0, 1)) for each in requests]
    is_logs = requests[0].route == "/v1/logs"
    top, middle, items = (
        ("resourceLogs", "scopeLogs", "logRecords") if is_logs else ("resourceSpans", "scopeSpans", "spans")
    )
    singles = [
        resource | {middle: [scope | {items: [item]}]}
        for each in requests
        for resource in json.loads(each.body)[top]
        for scope in resource[middle]
        for item in scope[items]
    ]
    bounds = sorted({0, len(singles), *(chance.randrange(len(singles)) for _ in range(len(CUTS)))})
    return [request({top: singles[a:b]}, chance.choice([0.125, 1, 5])) for a, b in itertools.pairwise(bounds)]


def some_cuts(requests, chance):
    places = sorted(chance.sample(range(len(requests)), min(len(requests), MAX_CUTS)))
    return dict(zip(places, itertools.cycle(chance.sample(CUTS, len(CUTS)))))


def assert_cuts_change_nothing(requests, cuts, folder, **options):
    unbroken = play(requests, {}, folder / "unbroken", **options)
    assert unbroken["steps"]
    assert play(requests, cuts, folder / "cut", **options) == unbroken
    return unbroken


@pytest.mark.parametrize("name", CAPTURES)
def test_a_capture(name, tmp_path):
    chance, requests = random.Random(name), recorded(name)
    for batching, batches in (("recorded", requests), ("other", rebatched(requests, chance))):
        assert_cuts_change_nothing(batches, some_cuts(batches, chance), tmp_path / batching)


def everywhere(requests, cut):
    return dict.fromkeys(range(len(requests)), cut)


@pytest.mark.parametrize("cut", CUTS, ids=str)
def test_spans_that_are_sent_again_count_once(cut, tmp_path):
    requests = recorded("captures/google-adk-v1/healthy")
    outcome = play(requests, everywhere(requests, cut), tmp_path)
    assert outcome["input_tokens"] + outcome["output_tokens"] == 8073


@pytest.mark.parametrize("cut", CUTS, ids=str)
def test_three_laps_do_not_become_a_cycle(cut, tmp_path):
    requests = rebatched(recorded("captures/llama-index/three-laps"), random.Random(0))
    outcome = play(requests, everywhere(requests, cut), tmp_path)
    truth = json.loads((DATA / "captures/llama-index/three-laps.truth.json").read_text())
    assert (outcome["alerts"], sum(count for *_, count in outcome["edges"])) == ([], len(truth["delegations"]))


def six_dollar_run():
    """Four model calls, and then their agent's span, which repeats their usage."""

    def usage(calls):
        return {
            "gen_ai.request.model": "claude-sonnet-4-5",
            "gen_ai.usage.input_tokens": 0,
            "gen_ai.usage.output_tokens": 100_000 * calls,
        }

    chats = [span("chat", 2 + n, n, n + 1, {"gen_ai.operation.name": "chat"} | usage(1), 1) for n in range(4)]
    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "writer"}
    return traces(chats), traces([span("invoke_agent", 1, 0, 5, agent | usage(4))])


@pytest.mark.parametrize("cut", CUTS, ids=str)
def test_an_agents_total_that_comes_after_the_restart_trips_no_budget(cut, tmp_path):
    outcome = play(
        list(map(request, six_dollar_run())), {0: cut}, tmp_path, budget_usd="10", cost_velocity_enabled=False
    )
    assert (outcome["usd"], outcome["alerts"]) == (6, [])


@pytest.mark.parametrize("cut", CUTS, ids=str)
@pytest.mark.parametrize("order", [1, -1])
def test_an_event_and_its_span_count_once(order, cut, tmp_path):
    requests = [request(each) for each in (INFERENCE, traces([chat_span(1)]))][::order]
    assert play(requests, everywhere(requests, cut), tmp_path)["input_tokens"] == 100


@pytest.mark.parametrize("order", [1, -1])
def test_claude_codes_events_and_spans_count_once(order, tmp_path):
    events, spans = (recorded(f"recordings/claude/loop_same-spans.{signal}") for signal in ("logs", "traces"))
    requests = (events + spans)[::order]
    outcome = assert_cuts_change_nothing(requests, some_cuts(requests, random.Random(0)), tmp_path)
    assert (outcome["llm_calls"], outcome["tool_calls"]) == (31, {"Bash": 30})


@pytest.mark.parametrize("cut", CUTS, ids=str)
def test_forwarded_steps_count_once(cut, tmp_path):
    steps = [ModelCall(T0, "app", "c", "a", TRACE, f"{n:016x}", input_tokens=1) for n in range(1, 4)]
    requests = [request(forwarded(steps[:2], "1")), request(forwarded(steps[1:], "2"))]
    assert play(requests, everywhere(requests, cut), tmp_path)["input_tokens"] == 3


@pytest.mark.parametrize("cut", CUTS, ids=str)
def test_calls_on_trace_count_once_if_they_have_an_id_or_a_time(cut, tmp_path):
    call = {"type": "tool_call", "runId": "r", "agent": "a", "input": {}, "output": "done"}
    model = {"type": "llm_call", "runId": "r", "agent": "a", "tokens": {"input_tokens": 100}}
    events = [
        model | {"endMs": 1000 * T0},
        call | {"tool": "timed", "endMs": 1000 * T0 + 1},
        call | {"tool": "timed", "endMs": 1000 * T0 + 2},
        call | {"tool": "with_id", "spanId": "s"},
        model | {"type": "agent", "turns": 1, "endMs": 1000 * T0 + 3},
    ]
    requests = [Request("/trace", json.dumps(event).encode()) for event in events]
    outcome = play(requests, everywhere(requests, cut), tmp_path)
    assert (outcome["input_tokens"], outcome["tool_calls"]) == (100, {"timed": 2, "with_id": 1})


def test_calls_on_trace_with_neither_an_id_nor_a_time_all_count(tmp_path):
    call = Request("/trace", b'{"type": "tool_call", "agent": "a", "tool": "poll"}')
    assert play([call] * 3, {}, tmp_path)["tool_calls"] == {"poll": 3}


def transcript_lines(folder):
    """Each line as it was written, and the time of the first."""
    lines = []
    for path in sorted(folder.rglob("*.gz")):
        written = 0.0
        for line in lines_of(path):
            if stamp := json.loads(line).get("timestamp"):
                written = max(written, time_of(stamp))
                lines.append((written, Request(str(path.relative_to(folder).with_suffix("")), line, 1.0)))
    lines.sort(key=lambda line: line[0])
    return [line for _, line in lines], lines[0][0]


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_followed_transcript_with_subagents(ending, tmp_path):
    lines, began = transcript_lines(DATA / "recordings/claude/fanout-detail.transcript")
    cuts = dict.fromkeys(random.Random(ending).sample(range(len(lines)), 2 * MAX_CUTS), Cut(ending, False))
    assert assert_cuts_change_nothing(lines, cuts, tmp_path, now=began)["edges"] == [("main", "general-purpose", 4)]


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("lap", [claude_lap, claw_lap])
def test_a_followed_transcript_cut_at_every_line(lap, ending, tmp_path):
    lines = [Request("s.jsonl", jsonl([entry]).encode(), 1.0) for at in range(6) for entry in lap(at)]
    outcome = assert_cuts_change_nothing(lines, everywhere(lines, Cut(ending, False)), tmp_path)
    assert (outcome["llm_calls"], sum(outcome["tool_calls"].values())) == (6, 6)


def test_a_restarted_process_counts_only_what_it_received_or_found_waiting(tmp_path):
    with Restartable(tmp_path) as service:
        for each in [*map(request, six_dollar_run()), request(INFERENCE)]:
            service.send(each.route, each.body)
        service.restart("kill -9")
        counts = {name: count for name, count in service.intake.health().items() if count}
        assert counts == {"spans_received": 1, "spans_waiting": 1, "logs_received": 1, "logs_waiting": 1}
        service.wait(20)
        assert_balanced(service.intake)


def test_a_flood_of_other_spans_does_not_push_out_those_of_agents(tmp_path):
    chats, agent = six_dollar_run()
    with Restartable(tmp_path, max_disk_mb="1") as service:
        service.send(*request(chats)[:2])
        for batch in range(1, 11):
            plain = [span("GET", 1, 0, 1, {}) | {"traceId": f"{batch:016x}{n:016x}"} for n in range(300)]
            service.send(*request(traces([*plain, chat_span(1) | {"traceId": f"{batch:032x}"}]))[:2])
        assert service.run.health()["journal_parts_removed"]
        service.restart("kill -9")
        service.send(*request(agent)[:2])
        assert service.outcome()["output_tokens"] == 400_000 + 10 * 10


@pytest.mark.parametrize("ending", ENDINGS[:2])
def test_a_flood_of_duplicates_does_not_push_out_their_originals(ending, tmp_path):
    event = {"type": "llm_call", "agent": "a", "spanId": "s" * 100, "tokens": {"output_tokens": 1}}
    requests = [request(six_dollar_run()[0]), Request("/trace", json.dumps(event).encode())]
    with Restartable(tmp_path, max_disk_mb="1") as service:
        for route, body, _ in requests * 300:
            service.send(route, body)
        assert not service.run.health()["journal_parts_removed"]
        service.restart(ending)
        for route, body, _ in requests:
            service.send(route, body)
        assert service.outcome()["output_tokens"] == 400_001


@pytest.mark.parametrize("ending", ENDINGS[:2])
def test_an_entry_that_gave_no_steps_gives_none_when_its_originals_have_left_the_journal(ending, tmp_path):
    with Restartable(tmp_path) as service:
        service.send(*request(traces([chat_span(1)]))[:2])
        service.wait(20)
        (part,) = service.run.folder.path.glob("intake-agents-*")
        service.run.journal.end_part(Lane.AGENTS)
        service.send(*request(traces([chat_span(1), span("GET", 9, 0, 1, {})]))[:2])
        service.wait(20)
        part.unlink()
        service.restart(ending)
        assert service.outcome()["llm_calls"] == 1


def test_the_journal_holds_a_bounded_number_of_traces(tmp_path, monkeypatch):
    monkeypatch.setattr(journal_lanes, "MAX_AGENT_TRACES", 16)
    with Restartable(tmp_path) as service:
        for number in range(1, 41):
            service.send(*request(traces([chat_span(1) | {"traceId": f"{number:032x}"}]))[:2])
        service.restart("kill -9")
        spans = [entry for _, _, entry in service.run.journal.read(journal_lanes.Entry) if isinstance(entry, SpansRead)]
    assert [int(entry.general.spans[0].trace, 16) for entry in spans] == list(range(25, 41))


def test_spans_are_not_released_twice_when_the_journal_has_lost_its_end(tmp_path):
    with Restartable(tmp_path) as service:
        service.send(*request(INFERENCE)[:2])
        (part,) = service.run.folder.path.glob("intake-*")
        synced = part.read_bytes()
        service.wait(11)
        part.write_bytes(synced)
        service.restart("kill -9")
        service.restart("kill -9")
        assert service.outcome()["input_tokens"] == 100


def test_no_text_reaches_the_run_folder(tmp_path):
    def said(what):
        return f"zebra {what} quokka"

    def messages(role, what):
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": said(what)}]}])

    talk = {
        "gen_ai.input.messages": messages("user", "prompt"),
        "gen_ai.output.messages": messages("assistant", "answer"),
    }
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "search"}
    tool |= {
        "gen_ai.tool.call.arguments": json.dumps({"q": said("argument")}),
        "gen_ai.tool.call.result": said("result"),
    }
    session, failure = {"session.id": "s2"}, {"success": False, "error": said("error")}
    codex = {
        "event.name": "codex.tool_result",
        "tool_name": "shell",
        "arguments": said("argument"),
        "output": said("result"),
    }
    bodies = [
        traces(
            [
                span("chat", 2, 0, 1, {"gen_ai.operation.name": "chat", "gen_ai.conversation.id": "c"} | talk, 1),
                span("tool", 3, 1, 2, tool, 1),
                span("tool", 4, 2, 3, tool, 1) | {"status": {"code": 2, "message": said("error")}},
                span(said("name"), 5, 2, 3, {"db.query.text": said("query")}, 1),
                span("agent", 1, 0, 4, {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "a"} | talk),
            ]
        ),
        traces(
            [
                span("claude_code.tool.execution", 8, 1, 2, session | failure, 7),
                span("claude_code.tool", 7, 1, 2, session | {"tool_name": "Bash", "full_command": said("argument")}, 6),
                span("claude_code.interaction", 6, 0, 3, session | {"user_prompt": said("prompt")}),
            ],
            "claude-code",
        ),
        logs(
            [
                claude_event("user_prompt", 0, prompt=said("prompt")),
                claude_event(
                    "tool_result", 1, tool_name="Agent", tool_input=json.dumps({"prompt": said("task")}), **failure
                ),
                record(2, codex),
                record(3, talk, eventName="gen_ai.client.inference.operation.details", traceId="cd" * 16),
            ]
        ),
    ]
    event = {"type": "tool_call", "agent": "a", "tool": "fetch", "input": said("argument"), "output": said("result")}
    lines = [claude_user(0, said("prompt"), sessionId="s3"), *claw_lap(1, command=said("argument"))]
    with Restartable(tmp_path) as service:
        service.follow_transcripts()
        for body in bodies:
            service.send(*request(body)[:2])
        service.send("/trace", json.dumps(event).encode())
        service.send("claude.jsonl", jsonl(lines[:1]).encode())
        service.send("claw.jsonl", jsonl(lines[1:]).encode())
        service.wait(1)
        service.restart("SIGTERM")
        assert service.outcome()["tool_calls"] == {"search": 2, "Bash": 1, "shell": 1, "fetch": 1, "exec": 1}
        stored = {path.name: path.read_bytes() for path in service.run.folder.path.iterdir()}
    assert {"intake-agents-000001.bin", "intake-transcripts-000001.bin", "checkpoint.msgpack"} <= stored.keys()
    secrets = (b"zebra", b"quokka", b"example.com")
    assert [name for name, data in stored.items() if any(secret in data for secret in secrets)] == []


@pytest.mark.parametrize("signal", ["terminate", "kill"])
def test_the_real_process(signal, tmp_path):
    chats, agent = six_dollar_run()
    callee = {"type": "agent", "runId": "r", "spanId": "2", "parentId": "1", "agent": "callee"}
    caller = {"type": "agent", "runId": "r", "spanId": "1", "agent": "caller"}
    outer, inner = ({"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name} for name in ("lead", "aide"))
    waiting = traces(
        [each | {"traceId": "cd" * 16} for each in (span("a", 2, 1, 2, inner, 1), span("a", 1, 0, 3, outer))]
    )
    # A transcript's entries that are older than the service count as history.
    present = time.time() - T0
    transcript, (call, result) = tmp_path / "watched" / "s.jsonl", claw_lap(present + 1)
    transcript.parent.mkdir()
    transcript.touch()
    flags = ("--budget-usd=10", "--no-cost-velocity-enabled", "--watch", transcript.parent)
    with running("serve", *flags, log_dir=tmp_path) as first:
        transcript.write_text(jsonl([*claw_lap(present), call]))
        eventually(lambda: first.summary()["tool_calls"])
        for route, body in (("/v1/traces", chats), ("/trace", callee), ("/v1/traces", waiting)):
            assert first.post(route, body).status < 300
        getattr(first.process, signal)()
        first.process.wait(30)
    with transcript.open("a") as file:
        file.write(jsonl([result]))
    with running("serve", *flags, log_dir=tmp_path) as second:
        for route, body in (("/v1/traces", chats), ("/v1/traces", agent), ("/trace", callee), ("/trace", caller)):
            assert second.post(route, body).status < 300
        eventually(
            lambda: not second.summary()["health"]["spans_waiting"] and second.summary()["tool_calls"] != {"exec": 1}
        )
        summary = second.summary()
    assert (summary["output_tokens"], summary["tool_calls"], summary["alerts"]) == (400_020, {"exec": 2}, [])
    edges = sorted((row["source"], row["target"], row["count"]) for row in summary["delegations"])
    assert edges == [("caller", "callee", 1), ("lead", "aide", 1)]
