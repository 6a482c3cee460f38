"""A call's arguments come as JSON text from one input, and parsed from another."""

from typing import Any

from otel_receiver.dialects.messages import parsed


def object_of(value: Any) -> dict[str, Any]:
    """Empty for anything but a JSON object or its text."""
    value = parsed(value)
    return value if isinstance(value, dict) else {}
