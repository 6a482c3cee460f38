"""As much of a line of Claude Code's transcripts as is read."""

from typing import Any

from msgspec import Struct

from otel_receiver.sessions.threads import Tokens


class Block(Struct, gc=False):
    type: str = ""
    text: str = ""
    thinking: str = ""
    id: str = ""
    name: str = ""
    input: Any = None
    tool_use_id: str = ""
    content: Any = None
    is_error: bool | None = None


class _CacheWrites(Struct, gc=False):
    ephemeral_1h_input_tokens: Tokens | None = None


class _ServerTools(Struct, gc=False):
    web_search_requests: Tokens | None = None


class Usage(Struct, gc=False):
    type: str = ""
    model: str | None = None
    input_tokens: Tokens | None = None
    output_tokens: Tokens | None = None
    cache_read_input_tokens: Tokens | None = None
    cache_creation_input_tokens: Tokens | None = None
    cache_creation: _CacheWrites | None = None
    server_tool_use: _ServerTools | None = None
    speed: Any = None
    inference_geo: Any = None
    iterations: "list[Usage] | None" = None

    @property
    def amounts(self) -> tuple[int, ...]:
        for_an_hour = (self.cache_creation and self.cache_creation.ephemeral_1h_input_tokens) or 0
        return (
            self.input_tokens or 0,
            self.output_tokens or 0,
            self.cache_read_input_tokens or 0,
            max(self.cache_creation_input_tokens or 0, for_an_hour),
            for_an_hour,
            (self.server_tool_use and self.server_tool_use.web_search_requests) or 0,
        )


class Message(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    content: str | list[Block] | None = None
    usage: Usage | None = None
    stop_reason: str | None = None


class Origin(Struct, gc=False):
    kind: str = ""


class _Attachment(Struct, rename="camel", gc=False):
    type: str = ""
    prompt: Any = None
    command_mode: str = "prompt"
    origin: Origin | str | None = None


class Entry(Struct, rename="camel", gc=False):
    type: str = ""
    subtype: str | None = None
    timestamp: str | float | None = None
    uuid: str | None = None
    session_id: str | None = None
    request_id: str | None = None
    agent_id: str | None = None
    attribution_agent: str | None = None
    permission_mode: str | None = None
    prompt_source: str | None = None
    tool_use_id: str | None = None
    provider: Any = None
    version: Any = None
    tool_denial_kind: Any = None
    is_sidechain: bool | None = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    origin: Origin | str | None = None
    forked_from: Any = None
    message: Message | str | None = None
    attachment: _Attachment | None = None
