"""Tells the instrumentation scope of spans that were printed without one, since the dialects go by it."""

import re

from engine.bounded_map import BoundedMap
from otel_receiver.decode import Batch, as_text
from otel_receiver.decode.model import Span
from otel_receiver.files.exports.spans import in_groups

MAX_REMEMBERED_TRACES = 20_000
_OPENINFERENCE = "openinference.instrumentation."
_CONTRIB = "opentelemetry.instrumentation."

_BY_ATTRIBUTE: dict[str, tuple[str, str]] = {
    "ag2.span.type": ("", _CONTRIB + "ag2"),
    "agent_framework.function.invocation.duration": ("", "agent_framework"),
    "agno.run.id": ("", _OPENINFERENCE + "agno"),
    "crew_id": ("", _OPENINFERENCE + "crewai"),
    "gcp.vertex.agent.event_id": ("", "gcp.vertex.agent"),
    "gen_ai.agent.name": ("OpenAI Agent", _CONTRIB + "openai_agents"),
    "gen_ai.system": ("strands-agents", "strands.telemetry.tracer"),
    "gen_ai.task.status": ("", _CONTRIB + "langchain"),
    "logfire.json_schema": ("gen_ai.", "pydantic-ai"),
    "metadata": ('"langgraph_', _OPENINFERENCE + "langchain"),
    "sk.available_functions": ("", "semantic_kernel.functions"),
    "smolagents.max_steps": ("", _OPENINFERENCE + "smolagents"),
    "traceloop.association.properties.langgraph_node": ("", _CONTRIB + "langchain"),
}
"""For an attribute, what its value must hold, and the scope that it then shows."""
_BY_NAME = {
    r"autogen \w+ ": "autogen-core",
    r"agent_runtime \w+ ": "agent_runtime core",
    r"(?:LM\.__call__|Predict\.forward)$": _OPENINFERENCE + "dspy",
    r"\w*(?:Agent|Workflow)\.(?:run_agent_step|setup_agent)$|FunctionTool\.a?call$": _OPENINFERENCE + "llama_index",
    r"(?:response|generation)$|handoff to ": _OPENINFERENCE + "openai_agents",
    r"Step \d+$|\w+Model\.generate$": _OPENINFERENCE + "smolagents",
}
_NAMES = re.compile("|".join(f"({pattern})" for pattern in _BY_NAME))
_NAMED_SCOPES = tuple(_BY_NAME.values())


class Scopes:
    def __init__(self) -> None:
        self._of_traces: BoundedMap[str, str] = BoundedMap(MAX_REMEMBERED_TRACES, lambda _trace, _scope: None)

    def restored(self, batch: Batch) -> Batch:
        """A span that shows no scope by itself takes that of its trace."""
        spans = [(group, group.scope or _shown_by(span), span) for group in batch for span in group.spans]
        for _, scope, span in spans:
            if scope and span[0] not in self._of_traces:
                self._of_traces.put(span[0], scope)
        return in_groups(
            (group.service, scope or self._inherited(span), group.resource, span) for group, scope, span in spans
        )

    def _inherited(self, span: Span) -> str:
        scope = self._of_traces.get(span[0]) or ""
        return scope if _fits(scope, span) else ""


def _shown_by(span: Span) -> str:
    _, _, _, keys, values, details = span
    for key in sorted(_BY_ATTRIBUTE.keys() & keys):
        text, scope = _BY_ATTRIBUTE[key]
        if text in (values[keys.index(key)].string_value or "") and _fits(scope, span):
            return scope
    named = _NAMES.match(as_text(details.name))
    scope = _NAMED_SCOPES[named.lastindex - 1] if named and named.lastindex else ""
    return scope if _fits(scope, span) else ""


def _fits(scope: str, span: Span) -> bool:
    """OpenInference marks each of its spans, though the SDK's limit on attributes may push the mark off."""
    keys = span[3]
    return not scope.startswith(_OPENINFERENCE) or "openinference.span.kind" in keys or "input.value" in keys
