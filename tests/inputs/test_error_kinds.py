"""A call shows the kind of its error, and never a word of its text."""

import json
import random
import re

import pytest

from engine.content.error_kinds import error_of
from engine.step_checks import clip_and_check
from engine.steps import ToolCall
from tests.inputs import builders as b

TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 1\n\nhttpx.ReadError: ann\nmore\n'
TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "t"}


@pytest.mark.parametrize(
    ("text", "given", "kind"),
    [
        ("HTTP 403 for ann", {}, "HTTP 403"),
        ("429 Client Error: slow down", {"stated": "HTTPError"}, "HTTP 429"),
        ("Client error '404 Not Found' for url", {}, "HTTP 404"),
        ({"status_code": 503}, {}, "HTTP 503"),
        ("404 rows failed", {}, ""),
        ("Exit code 2\nls: no such file", {"stated": "ShellError"}, "exit code 2"),
        ("Command 'x' returned non-zero exit status 127.", {}, "exit code 127"),
        ("exit code 4111111111111111", {}, ""),
        ("HTTP 500", {"exit_code": 22}, "exit code 22"),
        (None, {"stated": "403"}, "HTTP 403"),
        (None, {"status": 502, "stated": "ValueError"}, "HTTP 502"),
        (None, {"status": 200, "exit_code": 0, "stated": "asyncio.exceptions.TimeoutError"}, "TimeoutError"),
        (None, {"stated": "Ann has no card", "status": "ann", "exit_code": "ann"}, ""),
        (None, {"stated": "tool_error"}, ""),
        (TRACEBACK, {}, "ReadError"),
        ("Error: ValueError('ann')\n Please fix your mistakes.", {}, "ValueError"),
        ("the file names AcmeMergerError: twice", {}, ""),
        ("Smith: no such patient", {}, ""),
    ],
)
def test_kinds(text, given, kind):
    assert error_of(True, None, text, **given) == kind
    assert error_of(False, None, text, **given) == ""


def test_no_text_gives_anything_but_a_strict_form():
    rng = random.Random(1)
    parts = ["HTTP", "exit code", "Error", "Ann", "ann", ":", " ", " ", "\n", "403", "2", ".", "(", "é", TRACEBACK]
    kinds = {error_of(True, None, "".join(rng.choices(parts, k=rng.randrange(9)))) for _ in range(3000)}
    assert len(kinds) > 5
    assert all(re.fullmatch(r"|HTTP [45]\d\d|exit code \d{1,3}|[A-Z][A-Za-z]*Error", kind) for kind in kinds)


def errors(*requests):
    sink = b.Sink()
    for request in requests:
        sink.send(request)
    sink.receiver.flush()
    return [call.error for call in sink.of(ToolCall)]


def test_spans():
    raised = [{"name": "exception", "attributes": b.attributes({"exception.type": "httpx.ConnectTimeout"})}]
    spans = [
        b.span("t", 1, 0, 1, TOOL | {"error.type": "tool_error"}) | {"events": raised},
        b.span("t", 2, 1, 2, TOOL | {"error.type": "_OTHER", "http.response.status_code": 401}),
        b.span("t", 3, 2, 3, TOOL | {"gen_ai.tool.call.result": "Error: HTTP 403 for ann"}),
        b.span("t", 4, 3, 4, TOOL) | {"status": {"code": 2, "message": "KeyError: 'ann'"}},
        b.span("t", 5, 4, 5, TOOL | {"gen_ai.tool.call.result": "A guide to HTTP 404 pages"}),
    ]
    assert errors(b.traces(spans)) == ["ConnectTimeout", "HTTP 401", "HTTP 403", "KeyError", ""]


def test_coding_agents():
    claude = b.claude_event("tool_result", 0, tool_name="Bash", success="false", error_type="ShellError")
    output = "Wall time: 1 seconds\nProcess exited with code 2\nOutput:\nno"
    codex = {"event.name": "codex.tool_result", "conversation.id": "x", "tool_name": "shell", "output": output}
    gemini = {"event.name": "gemini_cli.tool_call", "session.id": "g", "function_name": "run_shell_command"}
    gemini["metadata"] = json.dumps({"exitCode": 3})
    found = [errors(b.logs([event])) for event in (claude, b.record(0, codex), b.record(0, gemini))]
    assert found == [["ShellError"], ["exit code 2"], ["exit code 3"]]


@pytest.mark.parametrize(("sent", "kept"), [("HTTP 403", "HTTP 403"), ("KeyError: ann", "")])
def test_a_stored_step_keeps_only_a_kind(sent, kept):
    assert clip_and_check(step := ToolCall(b.T0, "s", "c", "a", error=sent))
    assert step.error == kept
