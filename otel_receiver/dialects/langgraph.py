"""LangChain and LangGraph, through OpenInference or Traceloop.

Their agent spans are doubled, missing, or stand for a whole graph, and most nodes are no agents. But each model call
says which agent or node made it, so the model calls stand for the agents' turns.
"""

from msgspec import Struct, convert, json
from xxhash import xxh3_64_hexdigest

from otel_receiver.decode.model import Plain
from otel_receiver.dialects import conventions
from otel_receiver.dialects.messages import parsed
from otel_receiver.dialects.model import MODEL, TOOL, WRAPPER, Dialect, Reading
from otel_receiver.dialects.token_counts import recover_usage

_PROPERTY = "traceloop.association.properties."
_TOOL_NODE = "tools"
_INNER_NODES = frozenset({"model", "agent", "call_model", "pre_model_hook", "post_model_hook", _TOOL_NODE})
_UNNAMED = "agent"
_CONTROL_FLOW = ("ParentCommand", "GraphInterrupt")
_ENVELOPES = ("output", "update", "messages", "data", "kwargs", "content")


class _Metadata(Struct, gc=False):
    lc_agent_name: str | None = None
    langgraph_checkpoint_ns: str | None = None
    ls_provider: str | None = None


_decode_metadata = json.Decoder(_Metadata).decode


def _refine(reading: Reading) -> None:
    """`hint` is the checkpoint namespace, as in `planner:<id>|model:<id>`."""
    if reading.role is WRAPPER:
        return
    namespace = str(reading.hint or "")
    nodes = [segment.partition(":")[0] for segment in namespace.split("|")]
    if namespace:
        # Each step has a namespace of its own, inside that of its graph. A top node with a name is an agent by itself.
        graph = namespace.rpartition("|")[0] or (namespace if _agent_node(nodes) else "")
        reading.invocation = xxh3_64_hexdigest(graph.encode(errors="replace"))
    reading.agent = reading.agent or _agent_node(nodes)
    if reading.role is MODEL and reading.hint and nodes[-1] != _TOOL_NODE:
        reading.agent = reading.agent or _UNNAMED
        reading.speaks_for_agent = True
    elif reading.role is TOOL:
        reading.result = _tool_output(reading.result)
        reading.failed = reading.failed and not reading.error.endswith(_CONTROL_FLOW)


def _agent_node(nodes: list[str]) -> str:
    """The innermost node that is neither one of an agent's own parts nor middleware."""
    for node in reversed(nodes):
        if node not in _INNER_NODES and "." not in node:
            return node
    return ""


def _tool_output(result: Plain) -> Plain:
    """What the tool returned, without the message or command around it, whose ids differ on every call."""
    if not isinstance(result, str) or ('"tool_call_id"' not in result and not result.startswith('{"output"')):
        return result
    value = parsed(result)
    while isinstance(value, dict) and (key := next((key for key in _ENVELOPES if key in value), None)):
        value = value[key]
        if key == "messages" and isinstance(value, list) and value:
            value = value[-1]
        elif key == "content" or not (isinstance(value, dict) and value.keys() & {"type", "update", "messages"}):
            break
    return value


def _refine_openinference(reading: Reading) -> None:
    if reading.role is WRAPPER:
        # A long history pushes the token counts off the model's span, but the node around it repeats them.
        recover_usage(reading)
        return
    metadata = _metadata(reading.hint) or _Metadata()
    reading.agent = reading.agent or metadata.lc_agent_name or ""
    reading.provider = metadata.ls_provider or reading.provider
    reading.hint = metadata.langgraph_checkpoint_ns
    _refine(reading)


def _metadata(hint: Plain) -> _Metadata | None:
    try:
        return _decode_metadata(hint) if isinstance(hint, str) else convert(hint, _Metadata)
    except (ValueError, RecursionError):
        return None


def _refine_traceloop(reading: Reading) -> None:
    if reading.role is TOOL and isinstance(call := parsed(reading.arguments), dict) and "input_str" in call:
        reading.arguments = call.get("inputs") or call["input_str"]
    _refine(reading)


OPENINFERENCE = Dialect(
    "langgraph-openinference",
    scopes=("openinference.instrumentation.langchain", "@arizeai/openinference-instrumentation-langchain"),
    attributes={"hint": ("metadata",)},
    roles={"agent": WRAPPER},
    tools_follow_turns=True,
    refine=_refine_openinference,
    arguments_remedy=conventions.OPENINFERENCE.arguments_remedy,
    names_remedy="pass name= to create_agent",
)
TRACELOOP = Dialect(
    "langgraph-traceloop",
    scopes=("opentelemetry.instrumentation.langchain",),
    attributes={
        "agent": (_PROPERTY + "lc_agent_name",),
        "conversation": (_PROPERTY + "thread_id",),
        "provider": (_PROPERTY + "ls_provider",),
        "hint": (_PROPERTY + "langgraph_checkpoint_ns",),
    },
    roles={"invoke_agent": WRAPPER},
    tools_follow_turns=True,
    refine=_refine_traceloop,
    arguments_remedy="set TRACELOOP_TRACE_CONTENT=true",
    names_remedy=OPENINFERENCE.names_remedy,
)
