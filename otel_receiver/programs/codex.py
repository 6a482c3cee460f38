"""What the Codex CLI's events and rollouts have in common."""

import re
from typing import NamedTuple

from otel_receiver.programs.agents import UNNAMED_SUBAGENT
from otel_receiver.programs.shell import has_failed
from otel_receiver.programs.values import object_of
from otel_receiver.scalars import name_of

DIALECT = "codex"
SPAWN_TOOL = "spawn_agent"
FOLLOW_UP_TOOLS = ("followup_task", "assign_task", "send_input")
"""They give more work to a subagent that exists."""
WAIT_TOOL = "wait_agent"
"""It says the same words whatever the subagents did."""
SCRIPT_TOOL = "exec"
"""In code mode it runs a script, which calls the other tools."""
SCRIPT_WAIT_TOOL = "wait"
COMMAND_TOOL = "exec_command"
PATCH_TOOL = "apply_patch"
POLL_TOOL = "poll_command"
"""Our name for a `write_stdin` that writes nothing, and only asks a running command for its output."""
WAITS = (WAIT_TOOL, SCRIPT_WAIT_TOOL, POLL_TOOL, "sleep")
PATIENCE_SECONDS = 900.0
PATIENCE_CALLS = 100
INNER_CALL = "exec-"
"""How the id of a script's call begins."""
WAITS_FOR_A_PERSON = ("request_user_input", "request_permissions")

_NOT_TYPED = re.compile(
    r"\s*(?:<(?:environment_context|user_instructions|INSTRUCTIONS|skill|turn_aborted|subagent_notification|hook_prompt"
    r"|user_action|user_shell_command|goal_context|codex_internal_context|recommended_plugins|heartbeat)\b"
    r"|# AGENTS\.md instructions|Another language model started to solve this problem)"
)
_HEADER = re.compile(
    r"(?:(?:Chunk ID: |Wall time|Original token count: |Total output lines: |Script (?:completed|terminated)).*\n"
    r"|(?:Process exited with code|Exit code:) (?P<code>-?\d{1,10})\n"
    r"|(?P<running>Process|Script) running with .*\n"
    r"|(?P<failed>Script failed).*\n)+Output:\n?"
)
_PRINTED_CHUNK = re.compile(r'"(?:chunk_id|wall_time_seconds|original_token_count)": ?"?[\w.+-]*"?,?')
_SCRIPT_CALL = re.compile(r"\btools\.(\w+)\(")
_WRITES_CHARS = re.compile(r"""chars["']?\s*:\s*(?!""|''|null)\S""")


class Patience:
    """Codex cannot block on a command or a subagent, so it asks again and again. That is no loop until it lasts."""

    def __init__(self) -> None:
        self._since = 0.0
        self._calls = 0

    def is_waiting(self, tool: str, time: float) -> bool:
        """To be told of each of one agent's calls."""
        self._calls = self._calls + 1 if tool in WAITS else 0
        if self._calls == 1:
            self._since = time
        return 0 < self._calls <= PATIENCE_CALLS and time - self._since < PATIENCE_SECONDS


class Result(NamedTuple):
    text: str
    """Without the chunk id and the wall time, which differ on every call."""
    failed: bool = False
    running: bool = False
    """The command goes on, and `text` is what it has printed since it was last asked."""
    exit_code: object = None


def is_typed(prompt: str) -> bool:
    """False for what the program itself, a hook or another agent sends in the user's role."""
    return not _NOT_TYPED.match(prompt)


def result_of(output: str) -> Result:
    """Codex calls a command a success whatever its exit code, which only the output tells."""
    if not (header := _HEADER.match(output)):
        return _as_json(output) or Result(output)
    text = output[header.end() :]
    if output.startswith("Script"):
        printed = _as_json(text.strip()) or Result(_PRINTED_CHUNK.sub("", text.strip()))
        return Result(
            printed.text,
            printed.failed or bool(header["failed"]),
            printed.running or bool(header["running"]),
            printed.exit_code,
        )
    return command_result(text, int(header["code"] or 0), running=bool(header["running"]))


def command_result(text: str, exit_code: object, *, running: bool = False) -> Result:
    return Result(text, has_failed(exit_code, text), running, exit_code)


def tool_of(tool: str, given: object) -> str:
    """The name that says what a call does. A script goes by the first tool that it calls."""
    if tool == SCRIPT_TOOL and (inner := _SCRIPT_CALL.search(str(given))):
        tool = inner[1]
    if tool == "write_stdin" and not _WRITES_CHARS.search(str(given)):
        return POLL_TOOL
    return WAIT_TOOL if is_wait(tool, given) else tool


def arguments_of(given: object) -> object:
    """Leaves out how long to wait and how much to print, which the model varies from lap to lap."""
    fields = object_of(given)
    kept = {
        key: each for key, each in fields.items() if key not in ("yield_time_ms", "max_output_tokens", "timeout_ms")
    }
    return kept or given


def is_wait(tool: str, given: object) -> bool:
    """Whether the call waits for subagents. Older versions call that `wait`, which now waits for a script."""
    return tool == WAIT_TOOL or (tool == SCRIPT_WAIT_TOOL and "ids" in object_of(given))


def subagent_of(given: object) -> tuple[str, object]:
    """The kind of agent and the task that a spawn was given. Its `task_name` names the one instance."""
    fields = object_of(given)
    return name_of(fields.get("agent_type")) or UNNAMED_SUBAGENT, fields.get("message")


def follow_up_of(given: object) -> tuple[str, object]:
    """The subagent, by its thread's id, its path or its task's name, and the task that a follow-up was given."""
    fields = object_of(given)
    return name_of(fields.get("target") or fields.get("id")), fields.get("message")


def _as_json(output: str) -> Result | None:
    """A command's result as early versions give it, and as a script prints it."""
    if '"output"' not in output:
        return None
    fields = object_of(output)
    about = object_of(fields.get("metadata")) or fields
    if not isinstance(text := fields.get("output"), str) or about.keys().isdisjoint(("exit_code", "wall_time_seconds")):
        return None
    return command_result(text, about.get("exit_code"), running=about.get("exit_code") is None)
