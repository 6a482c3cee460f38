"""Tells from a tool's name whether it may reach another agent, and which."""

import re
from functools import lru_cache

from msgspec import Struct

_HANDOFF = re.compile(r"(?:\w+[-.])?(?:(?:transfer|hand_?off|hand_?over)(?:_back)?_to_(.+)|hand_?off|hand_?over)")
_CALL = re.compile(
    r"(?:delegate|ask|consult|task)(?:_(?:.*_)?to)?_(.+)|(?:call|run|invoke)_(.*agent.*)|(.+)_agent"
    "|agent-(.+)|(?P<plugin>.+)-(?P=plugin)|delegate"
)
_NOBODY_IN_PARTICULAR = frozenset({"", "agent", "member", "coworker"})
reads_as_name = re.compile(r"[\w.:/&'()-]{1,64}(?: [\w.:/&'()-]{1,32}){0,4}").fullmatch
"""Names are stored and sent on, so text that may be a prompt or an argument must not become one."""
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")


class ToolName(Struct, frozen=True, gc=False):
    key: str
    """`agent_key` of the agent that it is named after, if it is."""
    delegates: bool = False
    hands_off: bool = False
    subject: str = ""
    """Whom the name says that it reaches."""


@lru_cache(maxsize=4096)
def agent_key(name: str) -> str:
    """The same for "Billing Agent" and for "billing_agent", as a tool's name spells it."""
    return _NOT_ALPHANUMERIC.sub("", name).casefold() or name


@lru_cache(maxsize=4096)
def tool_name(tool: str) -> ToolName:
    spelled = tool.lower().replace(" ", "_")
    handoff = _HANDOFF.fullmatch(spelled)
    found = handoff or _CALL.fullmatch(spelled)
    if not found:
        return ToolName(agent_key(tool))
    subject = next(filter(None, found.groups()), "")
    if subject in _NOBODY_IN_PARTICULAR:
        subject = ""
    return ToolName(agent_key(subject), True, handoff is not None, subject)


@lru_cache(maxsize=1024)
def is_same_tool(one: str, other: str) -> bool:
    """A framework may add the server's name to an MCP tool's, and change the marks between its words."""
    short, long = sorted((_NOT_ALPHANUMERIC.sub("_", name.lower()) for name in (one, other)), key=len)
    return bool(short) and (short == long or long.endswith(f"_{short}") or long.startswith(f"{short}_mcp_"))
