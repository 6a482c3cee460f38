"""What frameworks put among a tool's arguments besides the work itself."""

from otel_receiver.decode.model import Plain
from otel_receiver.dialects.messages import parsed
from otel_receiver.dialects.tool_names import reads_as_name

_TARGET_KEYS = ("agent_name", "coworker", "to_agent", "target_agent", "member_id", "agent")
_CALL_IDS = frozenset({"tool_call_id", "toolCallId", "tool_use_id"})


def agent_among(arguments: Plain) -> str:
    values = parsed(arguments)
    if isinstance(values, dict) and isinstance(keywords := values.get("kwargs"), dict):
        values = keywords
    if isinstance(values, dict):
        for key in _TARGET_KEYS:
            if isinstance(target := values.get(key), str):
                return target.strip() if reads_as_name(target.strip()) else ""
    return ""


def without_call_id(arguments: Plain) -> Plain:
    """Some instrumentations record the call's id among its arguments, which would make every call new."""
    if isinstance(arguments, str) and '"tool' not in arguments:
        return arguments
    values = parsed(arguments)
    if isinstance(values, dict) and not _CALL_IDS.isdisjoint(values):
        return {key: value for key, value in values.items() if key not in _CALL_IDS}
    return arguments
