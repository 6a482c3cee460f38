"""Cuts a model call down to the part that another record of it has not told."""

from engine.steps import ModelCall


def take_off(call: ModelCall, calls: int, input_tokens: int, output_tokens: int) -> bool:
    """Says whether anything is left. A stated cost shrinks with the tokens."""
    whole = call.input_tokens + call.output_tokens
    call.calls = max(call.calls - calls, 0)
    call.input_tokens = max(call.input_tokens - input_tokens, 0)
    call.output_tokens = max(call.output_tokens - output_tokens, 0)
    call.cache_read_tokens = min(call.cache_read_tokens, call.input_tokens)
    call.cache_write_tokens = min(call.cache_write_tokens, call.input_tokens - call.cache_read_tokens)
    call.cache_write_1h_tokens = min(call.cache_write_1h_tokens, call.cache_write_tokens)
    left = call.input_tokens + call.output_tokens
    if call.usd and left < whole:
        call.usd *= left / whole
    return bool(call.calls or left)
