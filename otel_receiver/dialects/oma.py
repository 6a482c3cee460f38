"""Open Multi-Agent. Tasks may run in any order, so only a task's links say who handed over to whom."""

from otel_receiver.decode import attributes_of
from otel_receiver.dialects.model import Dialect, Reading

_MAX_DEPENDENCIES = 128


def _refine(reading: Reading) -> None:
    if reading.operation == "task":
        reading.follows = tuple(
            link.span_id.hex() if isinstance(link.span_id, bytes) else (link.span_id or "").lower()
            for link in (reading.span.links or ())[:_MAX_DEPENDENCIES]
            if attributes_of(link.attributes).get("oma.link.relation") == "depends_on"
        )


OMA = Dialect(
    "oma",
    markers=("oma.span.kind",),
    attributes={
        "operation": ("oma.span.kind",),
        "agent": ("oma.agent.name",),
        "conversation": ("gen_ai.conversation.id", "session.id", "oma.run.id"),
        "run": ("oma.run.id",),
    },
    refine=_refine,
    order_is_handoff=False,
    arguments_remedy="OMA has no setting that exports them",
)
