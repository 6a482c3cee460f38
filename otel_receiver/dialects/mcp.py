"""The spans of MCP's own clients and servers. They tell of a call that a framework's span may tell of as well."""

from otel_receiver.dialects.conventions import OPERATION
from otel_receiver.dialects.model import TOOL, Dialect, Reading
from otel_receiver.dialects.tool_names import reads_as_name

_METHOD = "mcp.method.name"
_CALL = "tools/call"


def _refine(reading: Reading) -> None:
    if reading.role is TOOL and not reading.tool:
        name = reading.name.partition(_CALL)[2].strip()
        reading.tool = name if reads_as_name(name) else _CALL


MCP = Dialect(
    "mcp",
    markers=(_METHOD,),
    attributes={"operation": (*OPERATION, _METHOD), "tool": ("mcp.tool.name",)},
    roles={_CALL: TOOL},
    refine=_refine,
    arguments_remedy="set gen_ai.tool.call.arguments and .result on a span around each call to an MCP tool",
    names_remedy="",
)
