"""The config's `attributes:` section."""

from msgspec import Struct


class AttributeNames(Struct, frozen=True, forbid_unknown_fields=True):
    """A team's own span attributes. Each is tried before the standard ones."""

    agent: str = ""
    conversation: str = ""
    target: str = ""
    """The agent that is given work. A span that has it states a delegation."""
    mode: str = ""
    """`call` or `return_to_caller` if control returns. Anything else is a handoff."""
    tool: str = ""
    arguments: str = ""
    result: str = ""
    model: str = ""
    provider: str = ""
    input_tokens: str = ""
    output_tokens: str = ""
    cache_read_tokens: str = ""
    cache_write_tokens: str = ""
    cache_write_1h_tokens: str = ""
    total_tokens: str = ""
    usd: str = ""
