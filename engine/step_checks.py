"""Steps that a loopsight wrote, in a timeline or a log event, get the same checks as any other input."""

import re

from msgspec import DecodeError, json, structs

from engine.content.error_kinds import is_error_kind
from engine.content.problems import is_problem
from engine.dimension_keys import merged
from engine.secret import MARK_BYTES
from engine.steps import (
    MAX_AMOUNT,
    MAX_SKETCH_BYTES,
    MAX_TIME,
    Delegation,
    ModelCall,
    Return,
    Step,
    ToolCall,
    UserTurn,
    clip,
    clip_id,
)

MAX_ANNOUNCED = 128
MAX_DIMENSIONS = 64
MAX_BREADCRUMBS_LENGTH = 16_384
_MAX_TOKENS = 4 * MAX_AMOUNT
"""A step adds up several kinds of token."""
_MAX_DIGEST = 2**53 - 1
_MAX_DERIVED = 2**53
"""For a cost or a window, which may come from the user's table of prices."""

_is_id = re.compile("[0-9a-f]{0,32}").fullmatch
_decode_labels = json.Decoder(dict[str, str | float | bool]).decode
_SKETCH_SIZES = frozenset(range(0, MAX_SKETCH_BYTES + 1, MARK_BYTES))


def clip_and_check(step: Step) -> bool:
    """Clips its names and digests. False if a time, an id, a count or a digest is out of range."""
    step.service, step.conversation, step.agent = clip(step.service), clip_id(step.conversation), clip(step.agent)
    if not (0 <= step.time < MAX_TIME and _is_id(step.trace) and _is_id(step.span)):
        return False
    if step.dimensions:
        pairs = step.dimensions[:MAX_DIMENSIONS]
        step.dimensions = merged((), tuple((clip(name), clip(value)) for name, value in pairs if name and value))
    if isinstance(step, ModelCall | ToolCall | Delegation | Return):
        step.instance = clip(step.instance)
    if isinstance(step, ModelCall):
        step.model, step.provider, step.server = clip(step.model), clip(step.provider), clip(step.server)
        step.announced = tuple(map(clip, step.announced[:MAX_ANNOUNCED]))
        cached = (step.cache_read_tokens, step.cache_write_tokens, step.cache_write_1h_tokens)
        counts = (step.input_tokens, step.output_tokens, *cached, step.calls, step.web_searches)
        derived = 0 <= (step.usd or 0) <= _MAX_DERIVED and 0 <= step.context_window <= _MAX_DERIVED
        well_formed = len(step.said or b"") in _SKETCH_SIZES and 0 <= step.duration < MAX_TIME
        return derived and well_formed and min(counts) >= 0 and max(counts) <= _MAX_TOKENS
    if isinstance(step, ToolCall):
        step.tool = clip(step.tool)
    elif isinstance(step, Delegation | Return):
        step.target = clip(step.target)
    elif isinstance(step, UserTurn):
        step.text = _narrowed(step.text)
        return step.text >= 0
    else:
        return True
    if isinstance(step, Delegation):
        step.task, step.stop_through = clip_id(step.task), clip_id(step.stop_through)
        if step.breadcrumbs and not _are_labels(step.breadcrumbs):
            step.breadcrumbs = ""
    if step.error and not is_error_kind(step.error):
        step.error = ""
    if content := step.content:
        numbers = (content.arguments, content.result, content.result_shape, content.result_size, content.arguments_size)
        if (
            min(numbers) < 0
            or not {len(content.gist), len(content.about), len(content.task)} <= _SKETCH_SIZES
            or not is_problem(content.problem)
        ):
            return False
        if max(numbers) > _MAX_DIGEST:
            names = ("arguments", "result", "result_shape", "result_size", "arguments_size")
            step.content = structs.replace(content, **dict(zip(names, map(_narrowed, numbers), strict=True)))
    return isinstance(step, Return) or 0 <= step.duration < MAX_TIME


def _narrowed(digest: int) -> int:
    """The engine shifts digests when it combines them, and what comes of that must fit a checkpoint's 64 bits."""
    return digest if digest <= _MAX_DIGEST else digest & _MAX_DIGEST or 1


def _are_labels(breadcrumbs: str) -> bool:
    try:
        _decode_labels(breadcrumbs)
    except DecodeError:
        return False
    return len(breadcrumbs) <= MAX_BREADCRUMBS_LENGTH
