"""Tells `Coverage` what a batch's spans have and lack."""

from otel_receiver.coverage import AGENT_NAMES, ARGUMENTS, TOKENS, Coverage
from otel_receiver.dialects import dialect_named
from otel_receiver.dialects.model import TOOL
from otel_receiver.spans.records import SpanBatch, SpanRecord

_SOME_TOKENS = "token counts for some model calls"
_EXACT_TOKENS = "token counts for some model calls (estimated instead)"
_LIMIT_REMEDY = "set OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT=10000: long prompts push them off the span"


def report_estimate(coverage: Coverage, call: SpanRecord) -> None:
    coverage.lacks(call.service, _EXACT_TOKENS, _LIMIT_REMEDY)


def report_gaps(coverage: Coverage, batch: SpanBatch) -> None:
    for service in batch.plain:
        coverage.saw(service)
    for service, dialect_name, role, named, complete, undercounts in batch.coverage:
        dialect = dialect_named(dialect_name)
        coverage.saw(service, dialect_name)
        if undercounts:
            coverage.lacks(service, _SOME_TOKENS, dialect.undercount_remedy)
        if named:
            coverage.has(service, AGENT_NAMES)
        elif dialect.names_remedy:
            coverage.lacks(service, AGENT_NAMES, dialect.names_remedy)
        if complete:
            coverage.has(service, ARGUMENTS if role == TOOL else TOKENS)
        elif role == TOOL:
            coverage.lacks(service, ARGUMENTS, dialect.arguments_remedy)
        else:
            coverage.lacks(service, TOKENS, dialect.tokens_remedy)
