"""Token counts from Langfuse's usage details, whose keys each integration chooses for itself."""

import re
from collections.abc import Mapping
from itertools import product

from otel_receiver.scalars import count_of

_INPUT = ("input", "input_tokens", "prompt_tokens", "promptTokens", "prompt_token_count", "promptTokenCount")
_OUTPUT = ("output", "output_tokens", "completion_tokens", "completionTokens", "candidates_token_count")
_TOTAL = ("total", "total_tokens", "totalTokens", "total_token_count")
_CACHE_WRITE = re.compile("cache_?(?:creation|write)", re.IGNORECASE)
_MORE_INPUT = re.compile("input|cache", re.IGNORECASE)
_MORE_OUTPUT = re.compile("output|reasoning|thought", re.IGNORECASE)


def token_attributes(details: Mapping[str, object]) -> dict[str, int]:
    """Langfuse counts each token under one key, so `input` leaves out cached tokens.

    Older integrations do not, and then the stated total shows that the other keys are parts of `input` or `output`.
    """
    counts = {key: count_of(value) for key, value in details.items()}
    input, output, total = (max(counts.pop(key, 0) for key in keys) for keys in (_INPUT, _OUTPUT, _TOTAL))
    more_input = {key: count for key, count in counts.items() if _MORE_INPUT.search(key)}
    more_output = sum(count for key, count in counts.items() if _MORE_OUTPUT.search(key) and key not in more_input)
    readings = list(product((input + sum(more_input.values()), input), (output + more_output, output)))
    input, output = next((reading for reading in readings if sum(reading) == total), readings[0])
    if not input and not output:
        return {}
    written = sum(count for key, count in more_input.items() if _CACHE_WRITE.search(key))
    cached = sum(count for key, count in more_input.items() if "cache" in key.lower())
    return {
        "gen_ai.usage.input_tokens": input,
        "gen_ai.usage.output_tokens": output,
        "gen_ai.usage.cache_read.input_tokens": cached - written,
        "gen_ai.usage.cache_write.input_tokens": written,
    }
