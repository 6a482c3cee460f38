"""Reads one span's attributes, status and events into common terms."""

import re
from collections.abc import Sequence
from operator import attrgetter

from msgspec import json

from engine.content.error_kinds import error_of
from engine.steps import MAX_AMOUNT, clip, clip_id
from otel_receiver.decode import as_text, plain
from otel_receiver.decode.model import Details, Plain, Value
from otel_receiver.dialects.conventions import ANSWER_TOOLS, REDACTED
from otel_receiver.dialects.messages import announced_tools, parsed
from otel_receiver.dialects.model import AGENT, MODEL, TOOL, UNKNOWN, WRAPPER, Reading
from otel_receiver.dialects.own_words import may_hold_reasoning, own_words, standard_answer, words_among
from otel_receiver.dialects.token_counts import recover_usage
from otel_receiver.dialects.tool_names import reads_as_name
from otel_receiver.scalars import amount_of, fit_name, fit_names, name_of
from otel_receiver.spans.read.shapes import Plan

_ERROR_CODES = (2, "STATUS_CODE_ERROR")
_ANSWER_EVENTS = (
    ("gen_ai.choice", "message"),
    ("gen_ai.client.inference.operation.details", "gen_ai.output.messages"),
    ("gen_ai.content.completion", "gen_ai.completion"),
)
_NAME_FIELDS = ("agent", "conversation", "target", "source", "tool", "model", "provider")
_names_of = attrgetter(*_NAME_FIELDS)
_is_fit = fit_names.__contains__
# "invoke_agent writer", "agent.writer", "Agent: writer", "writer.run" and "writer.agent" all name the writer.
_SUBJECT = re.compile(
    r"(?:(?:invoke_agent|execute_tool|agent[ _]run|agent|tool)(?::\s*|\s+|\.(?!a?run$)|$))?"
    r"['\"\[]?(.*?)['\"\]]?(?:\.(?:agent|tool|_*a?(?:run|call|execute|invoke|forward|chat|stream)\w*))?",
    re.IGNORECASE | re.DOTALL,
)


def read_attributes(plan: Plan, values: Sequence[Value], span: Details) -> Reading:
    reading = Reading(plan.role, plan.operation, span)
    for field, position in plan.names:
        name = values[position].string_value
        if (fit := fit_names.get(name)) is None:
            fit = _fit(field, name if name and type(name) is str else _as_name(plain(values[position])))
        setattr(reading, field, fit)
    for field, position in plan.content:
        content: Plain = values[position].string_value
        if not content or type(content) is not str:
            content = plain(values[position])
        setattr(reading, field, None if content == REDACTED else content)
    for field, position in plan.counts:
        count: float | None = values[position].int_value
        if not count or not 0 < count <= MAX_AMOUNT:
            count = amount_of(plain(values[position]))
        if count is not None:
            setattr(reading, field, int(count))
    if plan.usd is not None:
        reading.usd = amount_of(plain(values[plan.usd]))

    if plan.role == MODEL:
        _read_answer(reading, plan, values)
    elif plan.role == TOOL:
        _read_outcome(reading, plan)
    if plan.dialect.refine:
        plan.dialect.refine(reading)
        if not all(map(_is_fit, filter(None, _names_of(reading)))):
            for field in _NAME_FIELDS:
                setattr(reading, field, _fit(field, getattr(reading, field)))
    if reading.role == TOOL:
        if not reading.tool:
            _name_from_span(reading)
        if reading.tool in ANSWER_TOOLS and not reading.failed:
            reading.role = WRAPPER
    elif reading.role == AGENT and not reading.agent:
        _name_from_span(reading)
    return reading


def read_prompt(reading: Reading, plan: Plan, values: Sequence[Value]) -> Plain:
    """Kept apart from `read_attributes` because prompts are long and only a run's first is needed."""
    if plan.prompt is not None:
        prompt = values[plan.prompt].string_value or plain(values[plan.prompt])
        return None if prompt == REDACTED else prompt
    if plan.dialect.reads_events and reading.role != MODEL:
        return _from_events(reading.span, "gen_ai.user.message", "content")
    return None


def has_failed(span: Details) -> bool:
    status = span.status
    return status is not None and status.code in _ERROR_CODES


def read_error(reading: Reading, plan: Plan, values: Sequence[Value]) -> str:
    """For a call that failed or reads as a problem."""
    span = reading.span
    status, exit_code = (None if at is None else plain(values[at]) for at in (plan.status, plan.exit_code))
    # `error.type` is often a framework's own word for any failure.
    is_telling = error_of(True, None, None, stated=reading.error)
    stated = reading.error if is_telling else _from_events(span, "exception", "exception.type")
    kind = error_of(True, None, reading.result, stated=stated, status=status, exit_code=exit_code)
    message = as_text(span.status.message) if span.status else ""
    return kind or (error_of(True, None, message) if message != reading.result else "")


def _read_answer(reading: Reading, plan: Plan, values: Sequence[Value]) -> None:
    if reading.answer is None and plan.dialect.reads_events and reading.span.events:
        for event, key in _ANSWER_EVENTS:
            reading.answer = reading.answer or _from_events(reading.span, event, key)
    tools = _read_words_and_tools(reading, plan, values) if reading.answer or plan.texts is not None else ()
    if plan.announced:
        reading.announced = tuple([name_of(_as_name(plain(values[position]))) for position in plan.announced])
    elif tools:
        reading.announced = tuple(map(name_of, tools))
    elif reading.answer is None and reading.agent and plan.finish is not None:
        reading.wants_tool = "tool" in str(plain(values[plan.finish]))
    if reading.announced and not ANSWER_TOOLS.isdisjoint(reading.announced):
        reading.drop_answer_tools(ANSWER_TOOLS.__contains__)
    if reading.input_tokens == UNKNOWN or reading.output_tokens == UNKNOWN:
        recover_usage(reading)


def _read_words_and_tools(reading: Reading, plan: Plan, values: Sequence[Value]) -> tuple[str, ...]:
    """Returns the tools that the answer asks for. It is parsed once at most."""
    answer = reading.answer
    if plan.texts is not None:
        reading.words = _words_in_attributes(reading, plan, values)
        may_ask = not plan.announced and (type(answer) is not str or '"tool' in answer)
        return announced_tools(parsed(answer)) if may_ask else ()
    if standard := standard_answer(answer):
        reading.words, tools = standard
        return tools
    messages = parsed(answer)
    reading.words = own_words(messages, answer)
    return announced_tools(messages)


def _words_in_attributes(reading: Reading, plan: Plan, values: Sequence[Value]) -> str | None:
    texts = [
        (values[text].string_value, None if kind is None else values[kind].string_value)
        for text, kind in plan.texts or ()
    ]
    if plan.reasoning is not None:
        texts.append((values[plan.reasoning].string_value, "reasoning"))
    words = words_among(texts) if texts else ""
    if words == "" and may_hold_reasoning(reading.answer):
        return own_words(parsed(reading.answer), reading.answer) or ""
    return words


def _read_outcome(reading: Reading, plan: Plan) -> None:
    span = reading.span
    if reading.arguments is None and plan.dialect.reads_events and span.events:
        reading.arguments = _from_events(span, "gen_ai.tool.message", "content")
        reading.result = _from_events(span, "gen_ai.choice", "message")
    if reading.error or has_failed(span):
        reading.failed = True
        if not reading.result:
            message = as_text((span.status and span.status.message) or "")
            text = _from_events(span, "exception", "exception.message") or message
            reading.result = text if text and text != reading.error else None


def _from_events(span: Details, name: str, key: str) -> Plain:
    # Slicing protobuf's repeated fields is quicker than iterating over them.
    for event in reversed((span.events or ())[:]):
        if event.name == name:
            return next((plain(pair.value) for pair in (event.attributes or ())[:] if pair.key == key), None)
    return None


def _name_from_span(reading: Reading) -> None:
    subject = _SUBJECT.fullmatch(clip(reading.name))
    name = subject[1] if subject else ""
    name = name if reads_as_name(name) else name.partition(" ")[0]
    if reading.role == TOOL:
        reading.tool = name
    elif name and name != reading.model and name not in ANSWER_TOOLS:
        reading.agent = name
    else:
        reading.role = WRAPPER


def _fit(field: str, name: str) -> str:
    return fit_name(name, clip_id if field in ("conversation", "run") else clip)


def _as_name(value: Plain) -> str:
    return value if isinstance(value, str) else "" if value is None else json.encode(value).decode()
