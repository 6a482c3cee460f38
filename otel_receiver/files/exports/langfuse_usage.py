"""Token counts from Langfuse's usage details, whose keys each integration chooses for itself."""

import re
from collections.abc import Mapping
from itertools import product

from otel_receiver.scalars import count_of

_INPUT = ("input", "inputtokens", "prompttokens", "prompttokencount")
_OUTPUT = ("output", "outputtokens", "completiontokens", "candidatestokencount")
_TOTAL = ("total", "totaltokens", "totaltokencount")
_CACHE_WRITE = re.compile("cache(?:creation|write)")
_MORE_INPUT = re.compile("input|cache|tooluseprompt")
_MORE_OUTPUT = re.compile("output|reasoning|thought")
_CACHED_IN_PROMPT = "cachedcontenttokencount"
"""Gemini's count, which is a part of its `promptTokenCount`."""


def spelling(key: str) -> str:
    """The API writes keys in camelCase, and blob storage and the Python client in snake_case."""
    return key.replace("_", "").lower()


def token_attributes(details: Mapping[str, object]) -> dict[str, int]:
    """Langfuse counts each token under one key, so `input` leaves out cached tokens.

    Older integrations do not, and then the stated total shows that the other keys are parts of `input` or `output`.
    """
    counts = {spelling(key): count_of(value) for key, value in details.items()}
    in_prompt = counts.pop(_CACHED_IN_PROMPT, 0) if "prompttokencount" in counts else 0
    kept_long, kept_short = (sum(counts[key] for key in counts if mark in key) for mark in ("1h", "5m"))
    for key in list(filter(_CACHE_WRITE.search, counts)):
        if counts[key] == kept_long + kept_short and "1h" not in key and "5m" not in key:
            del counts[key]  # It is the sum of the two.
    input, output, total = (max(counts.pop(key, 0) for key in keys) for keys in (_INPUT, _OUTPUT, _TOTAL))
    more_input = {key: count for key, count in counts.items() if _MORE_INPUT.search(key)}
    more_output = sum(count for key, count in counts.items() if _MORE_OUTPUT.search(key) and key not in more_input)
    readings = list(product((input + sum(more_input.values()), input), (output + more_output, output)))
    input, output = next((reading for reading in readings if sum(reading) == total), readings[0])
    if not input and not output:
        return {"gen_ai.usage.total_tokens": total} if total else {}
    written = sum(count for key, count in more_input.items() if _CACHE_WRITE.search(key))
    cached = sum(count for key, count in more_input.items() if "cache" in key)
    return {
        "gen_ai.usage.input_tokens": input,
        "gen_ai.usage.output_tokens": output,
        "gen_ai.usage.cache_read.input_tokens": cached - written + in_prompt,
        "gen_ai.usage.cache_write.input_tokens": written,
        "gen_ai.usage.cache_write_1h.input_tokens": kept_long,
        "gen_ai.usage.total_tokens": max(total, input + output),
    }
