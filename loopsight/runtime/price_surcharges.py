"""What Anthropic charges beyond a model's rates, from https://platform.claude.com/docs/en/about-claude/pricing."""

import re

from engine.steps import ModelCall

USD_PER_WEB_SEARCH = 0.01
US_ONLY_FACTOR = 1.1
FAST_FACTOR = 2
EARLY_FAST_FACTOR = 6
_EARLY_FAST_MODEL = re.compile(r"opus-4[.-][67]")


def with_surcharges(usd: float, call: ModelCall) -> float:
    if call.fast and "fast" not in call.model:  # Resellers list fast mode as a model with rates of its own.
        usd *= EARLY_FAST_FACTOR if _EARLY_FAST_MODEL.search(call.model) else FAST_FACTOR
    if call.us_only:
        usd *= US_ONLY_FACTOR
    return usd + call.web_searches * USD_PER_WEB_SEARCH
