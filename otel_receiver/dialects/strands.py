"""Strands Agents. Content is in span events, and an agent's usage is a running total."""

from otel_receiver.dialects.model import Dialect

STRANDS = Dialect(
    "strands",
    scopes=("strands.",),
    reads_events=True,
    totals_accumulate=True,
    arguments_remedy="keep span events: Strands puts arguments and results there",
)
