"""The parts of an entry that are read."""

from typing import Any

from msgspec import Raw, Struct, field

from otel_receiver.sessions.threads import Tokens


class Block(Struct, gc=False):
    type: str = ""
    text: str = ""
    thinking: str = ""
    data: str = ""
    id: str = ""
    name: str = ""
    arguments: Any = None
    input: Any = None


class Cost(Struct, gc=False):
    total: float | None = None


class Usage(Struct, gc=False):
    input: Tokens | None = None
    output: Tokens | None = None
    cache_read: Tokens | None = field(name="cacheRead", default=None)
    cache_write: Tokens | None = field(name="cacheWrite", default=None)
    cache_write_1h: Tokens | None = field(name="cacheWrite1h", default=None)
    total: Tokens | None = field(name="totalTokens", default=None)
    input_tokens: Tokens | None = None
    output_tokens: Tokens | None = None
    total_tokens: Tokens | None = None
    cost: Cost | float | None = None


class _Provenance(Struct, rename="camel", gc=False):
    kind: str = ""
    source_session_key: str | None = None
    source_tool: str | None = None


class Details(Struct, rename="camel", gc=False):
    """What a tool tells the program, beside what it tells the model. Plugins put anything here."""

    status: Any = None
    exit_code: Any = None
    reply: Any = None
    run_id: Any = None
    child_session_key: Any = None


class Message(Struct, rename="camel", gc=False):
    role: str = ""
    content: str | list[Block] | None = None
    timestamp: str | float | None = None
    provider: str | None = None
    model: str | None = None
    usage: Usage | None = None
    stop_reason: str | None = None
    provenance: _Provenance | None = None
    tool_call_id: str = ""
    tool_name: str = ""
    is_error: bool | None = None
    custom_type: str | None = None
    details: Raw = field(default_factory=Raw)

    @property
    def blocks(self) -> list[Block]:
        return [Block("text", self.content)] if isinstance(self.content, str) else self.content or []

    @property
    def text(self) -> str:
        return "\n".join([block.text or block.data for block in self.blocks])


class NestedCall(Struct, rename="camel", gc=False):
    """The details of a call that the model made through `tool_call` or a script, written when it has ended."""

    parent_tool_call_id: str
    tool_call_id: str
    tool_name: str
    input: Any = None
    result: Message | None = None
    is_error: bool | None = None
    started_at: float | None = None


class _Row(Struct, gc=False):
    event_json: str = ""


class Entry(Struct, gc=False):
    type: str = ""
    id: str | int | None = None
    timestamp: str | float | None = None
    time: str | float | None = None
    created_at: str | float | None = None
    parent_session: str | None = field(name="parentSession", default=None)
    message: Message | str | None = None
    row: _Row | None = None
    """In cold storage, each line wraps a row of the database."""
