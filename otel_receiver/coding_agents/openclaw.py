"""OpenClaw's spans follow the GenAI conventions, but for one that adds up a whole turn's usage."""

from engine.bounded_map import BoundedMap
from engine.steps import ModelCall, Step
from otel_receiver.counts import Counts
from otel_receiver.coverage import TOKENS, Coverage
from otel_receiver.observations.model import ModelSpans, TurnTotal
from otel_receiver.observations.raw_record import RawRecord

DIALECT = "openclaw"
TURN_USAGE = "openclaw.model.usage"
MODEL_KEY = "gen_ai.request.model"
USAGE_KEY = "gen_ai.usage.input_tokens"
MAX_TRACES = 20_000

_TOKENS = tuple(f"openclaw.tokens.{kind}" for kind in ("input", "output", "cache_read", "cache_write"))


def turn_total(span: RawRecord, scope: str, coverage: Coverage) -> TurnTotal:
    coverage.saw(span.service, DIALECT)
    coverage.has(span.service, TOKENS)
    fresh, output, read, written = map(span.count, _TOKENS)
    call = ModelCall(
        *span.place(span.conversation("openclaw.sessionId"), ""),
        model=span.name("openclaw.model"),
        input_tokens=fresh + read + written,
        output_tokens=output,
        cache_read_tokens=read,
        cache_write_tokens=written,
    )
    return TurnTotal(span.span_digest, scope, call)


class TurnTotals:
    """Early versions send only the turn's usage, later ones each call too, and current ones each call's usage."""

    def __init__(self, counts: Counts) -> None:
        self._calls_have_usage: BoundedMap[str | tuple[str, str], bool] = BoundedMap(MAX_TRACES, counts.count_eviction)

    def note(self, spans: ModelSpans) -> None:
        for where in (spans.trace, (spans.service, spans.scope)):
            self._calls_have_usage.put(where, spans.with_usage or self._calls_have_usage.get(where, False))

    def uncounted(self, total: TurnTotal) -> list[Step]:
        """What the turn's own model calls have not told."""
        call, known = total.call, self._calls_have_usage
        # Some versions put the total in a trace of its own, with no session id. Only its sender ties it to the calls.
        have_usage = known.get(call.trace, known.get((call.service, total.scope)))
        if have_usage:
            return []
        call.calls = int(have_usage is None)
        return [call]
