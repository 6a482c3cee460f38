"""The GenAI conventions' event for a model call."""

from engine.content import Digester
from engine.steps import ModelCall
from otel_receiver.coverage import Coverage
from otel_receiver.dialects.messages import parsed
from otel_receiver.dialects.own_words import own_words
from otel_receiver.observations.model import InferenceEvent, PlainEvent
from otel_receiver.observations.raw_record import RawRecord

DIALECT = "gen-ai-events"
INFERENCE = "gen_ai.client.inference.operation.details"


def inference(digester: Digester, coverage: Coverage, event: RawRecord) -> InferenceEvent | PlainEvent:
    coverage.saw(event.service, DIALECT)
    answer = event.get("gen_ai.output.messages")
    words = own_words(parsed(answer), answer)
    call = ModelCall(
        *event.place(event.conversation("gen_ai.conversation.id"), event.name("gen_ai.agent.name")),
        model=event.name("gen_ai.response.model") or event.name("gen_ai.request.model"),
        input_tokens=event.count("gen_ai.usage.input_tokens"),
        output_tokens=event.count("gen_ai.usage.output_tokens"),
        cache_read_tokens=event.count("gen_ai.usage.cache_read.input_tokens"),
        cache_write_tokens=event.count("gen_ai.usage.cache_write.input_tokens")
        or event.count("gen_ai.usage.cache_creation.input_tokens"),
        said=None if words is None else digester.said(words),
        provider=event.name("gen_ai.provider.name") or event.name("gen_ai.system"),
    )
    id = event.event_digest(digester)
    return InferenceEvent(id, call) if event.trace else PlainEvent(id, [call])
