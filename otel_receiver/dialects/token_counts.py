"""Brings the token counts that a call states to one meaning: input includes the cache, and output includes thinking."""

import re

from otel_receiver.dialects.model import UNKNOWN, Reading
from otel_receiver.scalars import count_of

_USAGE = re.compile(r'"usage(?:_metadata)?": ?\{| usage=\w+\(')
_IN_REPLIES = {
    "input_tokens": ("input_tokens", "prompt_tokens", "prompt_token_count"),
    "output_tokens": ("output_tokens", "completion_tokens", "candidates_token_count"),
    "total_tokens": ("total_tokens", "total_token_count"),
    "cache_read_tokens": (
        "cached_tokens",
        "cache_read",
        "cache_read_tokens",
        "cache_read_input_tokens",
        "cached_content_token_count",
    ),
    "cache_write_tokens": ("cache_creation_input_tokens", "cache_creation"),
}
_FIELDS = {key: field for field, keys in _IN_REPLIES.items() for key in keys}
_COUNT = re.compile(r'["( ]([a-z_]++)(?:": ?|=)(\d{1,15})')
_KEPT_AN_HOUR = re.compile(r'"ephemeral_1h_input_tokens": ?(\d{1,15})')
_USAGE_CHARACTERS = 600


def recover_usage(reading: Reading) -> None:
    """Fill in token counts from the provider's own reply, which outlasts them when the SDK's attribute limit bites."""
    answer = reading.answer
    if not isinstance(answer, str):
        return
    usage = _USAGE.match(answer, max(answer.rfind('"usage'), 0)) or _USAGE.match(
        answer, max(answer.rfind(" usage="), 0)
    )
    if not usage:
        return
    for key, count in _COUNT.findall(answer, usage.end() - 1, usage.end() + _USAGE_CHARACTERS):
        if (field := _FIELDS.get(key)) and getattr(reading, field) in (UNKNOWN, 0):
            setattr(reading, field, count_of(int(count)))


def recover_cache_lifetime(reading: Reading) -> None:
    """Few instrumentations say for how long the cache was written, but Anthropic's reply does."""
    answer = reading.answer
    if isinstance(answer, str) and (found := _KEPT_AN_HOUR.search(answer, max(answer.rfind('"usage'), 0))):
        reading.cache_write_1h_tokens = count_of(found[1])


def settled(given: int, answered: int, total: int, cached: int, reasoning: int, model: str) -> tuple[int, int]:
    """The input and output tokens, from those that are stated. A total or reasoning of zero is not stated."""
    if UNKNOWN in (given, answered):
        if given != UNKNOWN and total >= given:
            return given, total - given
        return (total - answered, answered) if answered != UNKNOWN and total > answered else (given, answered)
    beyond = total - given - answered
    if given < cached or (cached and beyond != reasoning and beyond in (cached, cached + reasoning)):
        # Then it was stated without them, as Anthropic's API does.
        given, beyond = given + cached, beyond - cached
    if beyond <= 0:
        # A part cannot be larger than the whole, so such reasoning was stated apart.
        return given, answered + reasoning if reasoning > answered and not total else answered
    # Claude's thinking is always in its output, so what is left over there is cached input under a name that we lack.
    thinking = reasoning or (0 if "claude" in model.lower() else beyond)
    if thinking > beyond:
        thinking = 0
    return given + beyond - thinking, answered + thinking
