"""The id by which an incident is known for good. The engine's own comes again once it is forgotten."""

from xxhash import xxh3_64_hexdigest

from engine.views import IncidentHead


def lasting_id(session_id: str, head: IncidentHead) -> str:
    return xxh3_64_hexdigest(ascii((session_id, head.key, head.number, head.began)).encode())
