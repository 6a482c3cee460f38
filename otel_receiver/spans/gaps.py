"""Tells `Coverage` what a batch's spans have and lack."""

from otel_receiver.coverage import AGENT_NAMES, ARGUMENTS, TOKENS, Coverage
from otel_receiver.dialects import dialect_named
from otel_receiver.dialects.model import TOOL
from otel_receiver.spans.records import SpanBatch

_SOME_TOKENS = "token counts for some model calls"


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
        else:
            coverage.lacks(service, AGENT_NAMES, dialect.names_remedy)
        if complete:
            coverage.has(service, ARGUMENTS if role == TOOL else TOKENS)
        elif role == TOOL:
            coverage.lacks(service, ARGUMENTS, dialect.arguments_remedy)
        else:
            coverage.lacks(service, TOKENS, dialect.tokens_remedy)
