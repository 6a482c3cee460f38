"""Finds the agent to which a span says that it delegates."""

from otel_receiver.dialects.arguments import agent_among
from otel_receiver.dialects.conventions import HANDOFF, RETURNING_MODES
from otel_receiver.dialects.model import TOOL, Reading
from otel_receiver.dialects.tool_names import tool_name
from otel_receiver.spans.records import Target


def target_of(reading: Reading) -> Target | None:
    """From an attribute, or else from a tool's name and arguments."""
    name = tool_name(reading.tool)
    if reading.target:
        call = reading.mode in RETURNING_MODES
        if not reading.mode and reading.role == TOOL and reading.operation != HANDOFF:
            call = name.delegates and not name.hands_off
        return Target(reading.target, call, explicit=True)
    if not name.delegates or reading.failed:
        return None
    if name.subject:
        return Target(name.subject, guessed=True) if name.hands_off else None
    agent = agent_among(reading.arguments)
    return Target(agent, call=not name.hands_off) if agent else None
