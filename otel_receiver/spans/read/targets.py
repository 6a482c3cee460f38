"""Finds the agent to which a span says that it delegates."""

from otel_receiver.decode.model import Plain
from otel_receiver.dialects.conventions import HANDOFF
from otel_receiver.dialects.messages import parsed
from otel_receiver.dialects.model import TOOL, Reading
from otel_receiver.spans.records import Target
from otel_receiver.spans.tool_names import reads_as_name, tool_name

_RETURNING_MODES = ("return_to_caller", "call")
_TARGET_KEYS = ("agent_name", "coworker", "to_agent", "target_agent", "member_id", "agent")


def target_of(reading: Reading) -> Target | None:
    """From an attribute, or else from a tool's name and arguments."""
    name = tool_name(reading.tool)
    if reading.target:
        call = reading.mode in _RETURNING_MODES
        if not reading.mode and reading.role == TOOL and reading.operation != HANDOFF:
            call = name.delegates and not name.hands_off
        return Target(reading.target, call, explicit=True)
    if not name.delegates or reading.failed:
        return None
    if name.subject:
        return Target(name.subject, guessed=True) if name.hands_off else None
    agent = _agent_among(reading.arguments)
    return Target(agent, call=not name.hands_off) if agent else None


def _agent_among(arguments: Plain) -> str:
    values = parsed(arguments)
    if isinstance(values, dict) and isinstance(keywords := values.get("kwargs"), dict):
        values = keywords
    if isinstance(values, dict):
        for key in _TARGET_KEYS:
            if isinstance(target := values.get(key), str):
                return target.strip() if reads_as_name(target.strip()) else ""
    return ""
