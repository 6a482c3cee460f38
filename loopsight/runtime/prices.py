"""Prices model calls: by the cost that the telemetry states, else the user's table, else genai-prices' data."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct

from engine.steps import ModelCall, Step

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelInfo

MAX_CACHED = 4096
LOCAL_PROVIDERS = ("ollama", "ollama_chat", "lm_studio", "vllm", "hosted_vllm", "llamacpp", "local")
"""What runs on the user's own hardware does not cost what a hosted model of that name does."""
_PROVIDERS = {
    "gemini": "google",
    "vertex_ai": "google",
    "google-gla": "google",
    "google-vertex": "google",
    "bedrock": "aws",
}
_RATES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")

Rate = Annotated[float, Meta(ge=0, le=1e9)]


class Price(Struct, frozen=True, forbid_unknown_fields=True):
    """Dollars per million tokens. Cached tokens cost as input unless they have a rate."""

    input: Rate
    output: Rate
    cache_read: Rate | None = None
    cache_write: Rate | None = None
    context_window: Annotated[int, Meta(ge=0, le=2**53)] = 0

    def of(self, call: ModelCall) -> float:
        read, written = call.cache_read_tokens, call.cache_write_tokens
        return (
            max(call.input_tokens - read - written, 0) * self.input
            + read * (self.input if self.cache_read is None else self.cache_read)
            + written * (self.input if self.cache_write is None else self.cache_write)
            + call.output_tokens * self.output
        ) / 1e6


class _Model(Struct, frozen=True):
    tiers: tuple[tuple[int, Price], ...] = ()
    """The price for prompts longer than each number of tokens, longest first."""
    context_window: int = 0


class Pricer:
    def __init__(self, table: Mapping[str, Price]) -> None:
        self._table = {name.lower(): price for name, price in table.items()}
        self._models: dict[tuple[str, int], _Model] = {}
        self._data: DataSnapshot | None = None

    def price(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if type(step) is ModelCall and step.model:
                # Some prices depend on the date or the hour.
                key = (step.model, int(step.time // 3600))
                model = self._models.get(key) or self._look_up(key)
                step.context_window = model.context_window
                # A stated cost of zero is how some runtimes say that they know no price.
                if step.estimated or not step.usd:
                    step.usd = step.usd if step.estimated else None
                    for start, price in model.tiers:
                        if step.input_tokens > start * (step.calls or 1):
                            step.usd, step.estimated = price.of(step), True
                            break

    def load(self) -> "DataSnapshot":
        """Takes a fifth of a second and 30 MB the first time."""
        if self._data is None:
            from genai_prices.data_snapshot import DataSnapshot, get_snapshot

            # A copy of our own, so that its caches go when ours do.
            self._data = DataSnapshot(providers=get_snapshot().providers, from_auto_update=False)
        return self._data

    def _look_up(self, key: tuple[str, int]) -> _Model:
        if len(self._models) >= MAX_CACHED:
            self._models, self._data = {}, None
        name = key[0].lower().strip()
        info = self._find(name)
        model = _Model(context_window=(info.context_window or 0) if info else 0)
        if price := self._own_price(name):
            model = _Model(((-1, price),), price.context_window or model.context_window)
        elif info:
            model = _Model(_tiers(info, datetime.fromtimestamp(key[1] * 3600, UTC)), model.context_window)
        self._models[key] = model
        return model

    def _own_price(self, name: str) -> Price | None:
        names = (name, name.rpartition("/")[2])
        exact = next((self._table[each] for each in names if each in self._table), None)
        patterns = (price for pattern, price in self._table.items() if any(fnmatchcase(n, pattern) for n in names))
        return exact or next(patterns, None)

    def _find(self, name: str) -> "ModelInfo | None":
        provider, rest = [*re.split("[/:]", name, maxsplit=1), ""][:2]
        if provider in LOCAL_PROVIDERS:
            return None
        attempts = [(rest, _PROVIDERS.get(provider, provider)), (name, None), (rest, None)]
        for model, provider_id in (*attempts, (name.rpartition("/")[2], None), (name, "aws"), (name, "openrouter")):
            if model:
                with suppress(LookupError):
                    return self.load().find_provider_model(model, None, provider_id, None)[1]
        return None


def _tiers(info: "ModelInfo", when: datetime) -> tuple[tuple[int, Price], ...]:
    prices = info.get_prices(when)
    rates = [getattr(prices, name, None) for name in _RATES]
    if rates[0] is None:
        return ()

    def at(start: int) -> Price:
        values = []
        for rate in rates:
            passed = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= start]
            value = passed[-1] if passed else getattr(rate, "base", rate)
            values.append(None if value is None else float(value))
        return Price(values[0] or 0.0, values[1] or 0.0, values[2], values[3])

    starts = {-1} | {tier.start for rate in rates for tier in getattr(rate, "tiers", ())}
    return tuple((start, at(start)) for start in sorted(starts, reverse=True))
