"""Prices model calls: by the cost that the telemetry states, else the user's table, else genai-prices' data."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct

from engine.steps import ModelCall, Step
from loopsight.runtime.price_catalogue import Catalogue
from loopsight.runtime.price_surcharges import with_surcharges

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

MAX_CACHED = 4096
_RATES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok")

Rate = Annotated[float, Meta(ge=0, le=1e9)]


class Price(Struct, frozen=True, forbid_unknown_fields=True):
    """Dollars per million tokens. Cached tokens cost as input unless they have a rate."""

    input: Rate
    output: Rate
    cache_read: Rate | None = None
    cache_write: Rate | None = None
    cache_write_1h: Rate | None = None
    """Without it, they cost as other cache writes."""
    context_window: Annotated[int, Meta(ge=0, le=2**53)] = 0

    def of(self, call: ModelCall) -> float:
        read, written = call.cache_read_tokens, call.cache_write_tokens
        kept_long = 0 if self.cache_write_1h is None else min(call.cache_write_1h_tokens, written)
        return (
            max(call.input_tokens - read - written, 0) * self.input
            + read * (self.input if self.cache_read is None else self.cache_read)
            + (written - kept_long) * (self.input if self.cache_write is None else self.cache_write)
            + kept_long * (self.cache_write_1h or 0.0)
            + call.output_tokens * self.output
        ) / 1e6


class _Model(Struct, frozen=True):
    tiers: tuple[tuple[int, Price], ...] = ()
    """The price for prompts longer than each number of tokens, longest first."""
    context_window: int = 0

    def price_for(self, call: ModelCall) -> Price | None:
        prompt = 0 if call.summed else call.input_tokens / (call.calls or 1)
        for start, price in self.tiers:
            # More than the window holds is a total of several prompts, whatever the input calls it.
            if prompt > start and not 0 <= start < self.context_window < prompt:
                return price
        return None


_FREE = _Model(((-1, Price(0, 0)),))
_Key = tuple[str, str, str, int]
"""A model, its provider and its server, and the hour, since some prices depend on the date or the hour."""


class Pricer:
    def __init__(self, table: Mapping[str, Price]) -> None:
        self._catalogue: Catalogue | None = None
        self.use_table(table)

    def use_table(self, table: Mapping[str, Price]) -> None:
        self._table = {name.lower(): price for name, price in table.items()}
        self._models: dict[_Key, _Model] = {}

    def price(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if type(step) is ModelCall and step.model:
                key = step.model, step.provider, step.server, int(step.time // 3600)
                model = self._models.get(key) or self._look_up(key)
                step.context_window = model.context_window
                # A stated cost of zero is how some runtimes say that they know no price.
                if step.estimated or not step.usd:
                    if price := model.price_for(step):
                        step.usd, step.estimated = with_surcharges(price.of(step), step), True
                    elif not step.estimated:
                        step.usd = None

    def load(self) -> Catalogue:
        self._catalogue = self._catalogue or Catalogue()
        return self._catalogue

    def _look_up(self, key: _Key) -> _Model:
        if len(self._models) >= MAX_CACHED:
            self._models, self._catalogue = {}, None
        name, provider, server = (text.lower().strip() for text in key[:3])
        catalogue, model = self.load(), _Model()
        if catalogue.is_free(name, provider, server):
            model = _FREE
        elif info := catalogue.find(name, provider, server):
            model = _Model(_tiers(info, datetime.fromtimestamp(key[3] * 3600, UTC)), info.context_window or 0)
        if price := self._own_price(name, catalogue.hosts(provider, server)):
            model = _Model(((-1, price),), price.context_window or model.context_window)
        self._models[key] = model
        return model

    def _own_price(self, model: str, hosts: list[str]) -> Price | None:
        """An entry for the provider beats one for any, and then a name beats a pattern."""
        plain = [model, model.rpartition("/")[2]]
        for_a_host = {pattern: price for pattern, price in self._table.items() if "/" in pattern}
        with_host = [f"{host}/{name}" for host in hosts for name in plain]
        for table, names in ((for_a_host, with_host), (self._table, plain)):
            exact = (table[name] for name in names if name in table)
            matching = (price for pattern, price in table.items() if any(fnmatchcase(n, pattern) for n in names))
            if price := next(exact, None) or next(matching, None):
                return price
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
        return Price(values[0] or 0.0, values[1] or 0.0, values[2], values[3], values[4])

    starts = {-1} | {tier.start for rate in rates for tier in getattr(rate, "tiers", ())}
    return tuple((start, at(start)) for start in sorted(starts, reverse=True))
