"""The programs whose own telemetry is read."""

from functools import lru_cache

from otel_receiver.coding_agents import claude_code, codex, gemini, openclaw, opencode
from otel_receiver.coding_agents.program import Program
from otel_receiver.observations.raw_record import sender_of

PROGRAMS = (
    claude_code.PROGRAM,
    codex.PROGRAM,
    gemini.PROGRAM,
    openclaw.PROGRAM,
    opencode.PROGRAM,
)


def program_of(service: str, scope: str) -> Program | None:
    return _program_of(sender_of(service, scope[:256]))


@lru_cache(maxsize=1024)
def _program_of(sender: str) -> Program | None:
    return next((program for program in PROGRAMS if program.senders.match(sender)), None)
