"""One small description per framework. A framework that has none is read by the conventions alone."""

from collections.abc import Set

from otel_receiver.dialects import (
    ag2,
    agent_framework,
    agno,
    autogen,
    conventions,
    crewai,
    dspy,
    google_adk,
    haystack,
    langgraph,
    litellm,
    llama_index,
    mcp,
    oma,
    openai_agents,
    pydantic_ai,
    smolagents,
    strands,
    vercel_ai,
)
from otel_receiver.dialects.model import Dialect

DIALECTS = (
    ag2.AG2,
    agent_framework.AGENT_FRAMEWORK,
    agno.AGNO,
    autogen.AUTOGEN,
    autogen.SEMANTIC_KERNEL,
    crewai.CREWAI,
    dspy.DSPY,
    google_adk.GOOGLE_ADK,
    haystack.HAYSTACK,
    langgraph.OPENINFERENCE,
    langgraph.TRACELOOP,
    litellm.LITELLM,
    llama_index.LLAMA_INDEX,
    oma.OMA,
    openai_agents.OPENINFERENCE,
    openai_agents.OTEL,
    pydantic_ai.PYDANTIC_AI,
    smolagents.SMOLAGENTS,
    strands.STRANDS,
    vercel_ai.VERSION_6,
    vercel_ai.VERSION_7,
    mcp.MCP,
    conventions.OPENINFERENCE,
)
_BY_NAME = {dialect.name: dialect for dialect in DIALECTS}


def dialect_named(name: str) -> Dialect:
    return _BY_NAME.get(name, conventions.GEN_AI)


def dialect_of(scope: str, keys: Set[str]) -> Dialect:
    for dialect in DIALECTS:
        if scope.startswith(dialect.scopes) or not keys.isdisjoint(dialect.markers):
            return dialect
    return conventions.GEN_AI
