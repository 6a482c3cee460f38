"""What Claude Code's events, spans and transcripts have in common."""

import re

from otel_receiver.scalars import name_of

DIALECT = "claude-code"
AGENT_TOOLS = ("Agent", "Task")
INTERRUPTED = "[Request interrupted by user"

_NOT_TYPED = (
    INTERRUPTED,
    "<agent-message",
    "<bash-stderr>",
    "<bash-stdout>",
    "<cross-session-message",
    "<local-command-",
    "<system-reminder>",
    "<task-notification>",
    "<teammate-message",
    "<tick>",
    "Another Claude session sent a message",
    "Caveat: The messages below",
    "This session is being continued from",
)
_FROM_HOOK = re.compile(r"[A-Z][\w:]* hook (?:feedback|blocking error)[: ]")


def is_typed(prompt: str) -> bool:
    """False for what the program itself, a hook or another agent sends in the user's role."""
    prompt = prompt.lstrip()
    return not (prompt.startswith(_NOT_TYPED) or _FROM_HOOK.match(prompt))


def arguments_of(tool: str, given: object) -> object:
    """Leaves out a shell command's description, which the model rewords on every lap."""
    if tool in ("Bash", "PowerShell") and isinstance(given, dict):
        return given.get("command", given)
    return given


def subagent_of(given: object) -> tuple[str, object]:
    """The agent and the task that an agent tool was given."""
    if not isinstance(given, dict):
        return "", None
    return name_of(given.get("subagent_type")) or "general-purpose", given.get("prompt")
