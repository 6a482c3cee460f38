"""Finds a model in genai-prices' data, by who served it and by its name."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

_LOCAL_PROVIDER = re.compile(
    r"(?:ollama|lm[ _-]?studio|(?:hosted_)?vllm|llama[._-]?cpp|llamafile|local)"
    r"(?:[ ._-](?:chat|completions?|embeddings?|local|server|\d+))*"
)
"""Any other word in the name, such as "cloud" or "proxy", may mean that someone is paid."""
_LOCAL_SERVER = re.compile(r".*:11434|ollama(?::\d+)?|(?:localhost|127\.0\.0\.1|\[::1\]):1234")
"""Where Ollama and LM Studio listen. Any other port of this machine may be a gateway's."""
_OLLAMA_CLOUD = re.compile(r"(?:.*\.)?ollama\.com(?::\d+)?|.*[:_-]cloud")
_CLOSED_MODEL = re.compile(r"(?:.*[/:.])?(?:claude|gemini|grok|chatgpt|gpt-(?:[3-9]|\d\d)|o[1-9]\b)")
"""An open model may be named after the one that taught it, but not at the start of its name."""
_FINE_TUNE = re.compile(r"(?:\A|/)ft:|\.ft-")
_ALIASES = {
    **dict.fromkeys(("azure", "az", "azureopenai"), "azure"),
    **dict.fromkeys(("bedrock", "aws"), "aws"),
    **dict.fromkeys(("gcp", "vertex", "vertexai"), "google"),
    "togetherai": "together",
    "x": "x-ai",
}
"""By a word in a provider's name. A cloud's name beats that of the model's maker, as in `azure.ai.openai`."""
_ANY_CLIENT = "openai"
"""Its client is pointed at every other provider, so instrumentations give this name to all of them."""


class Catalogue:
    """Takes names in lower case. To make one takes a fifth of a second and 30 MB the first time."""

    def __init__(self) -> None:
        from genai_prices.data_snapshot import DataSnapshot, get_snapshot

        # A copy of our own, so that its caches go when ours do.
        self._data: DataSnapshot = DataSnapshot(providers=get_snapshot().providers, from_auto_update=False)

    def hosts(self, provider: str, server: str) -> list[str]:
        """The names by which a user may know who served a call, the most particular first."""
        at, named = self._at(server), self._named(provider)
        local = "ollama" if server.endswith(":11434") else ""
        names = (server.removesuffix(":443"), at and at.id, local, provider, provider.partition(".")[0])
        return [name for name in (*names, named and named.id) if name]

    def is_free(self, model: str, provider: str, server: str) -> bool:
        """It is one of OpenRouter's free variants, or runs locally. One whose weights nobody can have never does."""
        if model.endswith(":free") and "/" in model:
            return True
        prefix, rest = _split(model)
        hosts = (provider, prefix) if rest else (provider,)
        if any(map(_OLLAMA_CLOUD.fullmatch, (server, model, *hosts))) or self._at(server):
            return False
        is_local = any(map(_LOCAL_PROVIDER.fullmatch, hosts)) or _LOCAL_SERVER.fullmatch(server)
        return bool(is_local) and not _CLOSED_MODEL.match(model)

    def find(self, model: str, provider: str, server: str) -> "ModelInfo | None":
        """A fine-tune costs more than its base model, so that one's price would hide a part of the spend."""
        for name, host in self._attempts(model, provider, server):
            with suppress(LookupError):
                info = self._data.find_provider_model(name, host, None, None)[1]
                if _FINE_TUNE.search(info.id) or not _FINE_TUNE.search(model):
                    return info
        return None

    def _attempts(self, model: str, provider: str, server: str) -> Iterator[tuple[str, "Provider | None"]]:
        prefix, rest = _split(model)
        bare, named = model.rpartition("/")[2], self._named(provider)
        stated = [self._at(server), None if named and named.id == _ANY_CLIENT else named]
        for host in filter(None, stated):
            yield model, host
        for seller, name in (*((host, bare) for host in stated), (self._named(prefix), rest)):
            if seller and name:
                yield name, seller
                # It may list a model with its maker's name before it.
                yield from ((each.id, seller) for each in seller.models if each.id.lower().endswith(f"/{name}"))
        yield from ((name, None) for name in (model, rest, bare) if name)
        for id in (_ANY_CLIENT, "aws", "openrouter"):
            yield model if id == "openrouter" else bare, self._named(id)

    def _named(self, provider: str) -> "Provider | None":
        words = re.split(r"[^a-z0-9]+", provider)
        for name in filter(None, (*map(_ALIASES.get, words), provider, words[0])):
            with suppress(LookupError):
                return self._data.find_provider(None, name, None)
        return None

    def _at(self, server: str) -> "Provider | None":
        """Some instrumentations give OpenAI's address whatever the endpoint, so that one says nothing."""
        with suppress(LookupError):
            host = self._data.find_provider(None, None, f"https://{server.removesuffix(':443')}/")
            return None if host.id == _ANY_CLIENT else host
        return None


def _split(model: str) -> tuple[str, str]:
    """What may be a provider's prefix, and the rest."""
    prefix, *rest = re.split("[/:]", model, maxsplit=1)
    return prefix, "".join(rest)
