"""The GenAI conventions' event for a model call."""

from engine.content import Digester
from engine.steps import ModelCall
from otel_receiver.coverage import Coverage
from otel_receiver.dialects.conventions import ATTRIBUTES
from otel_receiver.dialects.messages import parsed
from otel_receiver.dialects.own_words import own_words
from otel_receiver.dialects.token_counts import settled
from otel_receiver.observations.model import InferenceEvent, PlainEvent
from otel_receiver.observations.raw_record import RawRecord
from otel_receiver.spans.read.usage import server_of

DIALECT = "gen-ai-events"
INFERENCE = "gen_ai.client.inference.operation.details"
_COUNTS = ("input_tokens", "output_tokens", "total_tokens", "cache_read_tokens", "cache_write_tokens", "thinking")


def inference(digester: Digester, coverage: Coverage, event: RawRecord) -> InferenceEvent | PlainEvent:
    coverage.saw(event.service, DIALECT)
    answer = event.get("gen_ai.output.messages")
    words = own_words(parsed(answer), answer)
    model = event.name("gen_ai.response.model") or event.name("gen_ai.request.model")
    given, answered, total, read, written, thinking = (_count(event, field) for field in _COUNTS)
    if given or read or written:  # Otherwise the prompt would pass for thinking.
        given, answered = settled(given, answered, total, read + written, thinking, model)
    else:
        given = max(total - answered, 0)
    call = ModelCall(
        *event.place(event.conversation("gen_ai.conversation.id"), event.name("gen_ai.agent.name")),
        model=model,
        input_tokens=given,
        output_tokens=answered,
        cache_read_tokens=read,
        cache_write_tokens=written,
        cache_write_1h_tokens=_count(event, "cache_write_1h_tokens"),
        server=server_of(event.name("server.address"), event.count("server.port")),
        said=None if words is None else digester.said(words),
        provider=event.name("gen_ai.provider.name") or event.name("gen_ai.system"),
    )
    id = event.event_digest(digester)
    return InferenceEvent(id, call) if event.trace else PlainEvent(id, [call])


def _count(event: RawRecord, field: str) -> int:
    return next(filter(None, map(event.count, ATTRIBUTES[field])), 0)
