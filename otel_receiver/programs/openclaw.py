"""What OpenClaw's spans and sessions have in common."""

import re

from otel_receiver.programs.agents import UNNAMED_SUBAGENT
from otel_receiver.programs.shell import has_failed
from otel_receiver.programs.values import object_of
from otel_receiver.scalars import name_of

SPAWN_TOOL = "sessions_spawn"
SEND_TOOL = "sessions_send"
AGENT_TOOLS = (SPAWN_TOOL, SEND_TOOL)

_EXIT_NOTE = re.compile(r"\((?:no output|Command exited with code \d+)\)")
_FAILED = ("error", "failed", "forbidden")


def subagent_of(given: object) -> tuple[str, object]:
    """The agent and the task that an agent tool was given."""
    fields = object_of(given)
    scheme, _, rest = name_of(fields.get("sessionKey")).partition(":")
    agent = UNNAMED_SUBAGENT if ":subagent:" in rest else rest.partition(":")[0] if scheme == "agent" else ""
    return agent or name_of(fields.get("agentId")) or UNNAMED_SUBAGENT, fields.get("task") or fields.get("message")


def is_failure(text: str, status: object, exit_code: object) -> bool:
    """Going by a result's text and its details."""
    return status in _FAILED or has_failed(exit_code, _EXIT_NOTE.sub("", text) if exit_code else text)
