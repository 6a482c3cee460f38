"""Finds a model's own words in its answer: the visible text, or else the reasoning, and never a tool call."""

import re
from collections.abc import Iterable
from typing import Literal

from msgspec import Raw, Struct, json

from engine.content import fits_parsed
from otel_receiver.decode.model import Plain
from otel_receiver.dialects.conventions import WITHHELD
from otel_receiver.dialects.messages import MAX_ANNOUNCED

_MAX_DEPTH = 12
_TEXT_KEYS = frozenset(
    {"parts", "content", "text", "refusal", "message", "messages", "blocks", "kwargs", "additional_kwargs"}
    | {"choices", "candidates", "output", "replies", "generations", "update", "data"}
)
_REASONING_KEYS = frozenset({"thinking", "reasoning", "reasoning_content", "reasoningContent", "reasoning_text"})
_INSIDE_REASONING = _TEXT_KEYS | _REASONING_KEYS | {"summary", "reasoningText"}
_CALL_KEYS = frozenset({"tool_calls", "tool_call", "toolName", "toolUse", "function_call", "functionCall"})
_MESSAGE_KEYS = _TEXT_KEYS - {"data"} | _CALL_KEYS | {"role", "reasoningContent"}
_OTHER_SPEAKERS = ("user", "tool", "human", "function")
_REASONING_TYPES = ("reasoning", "thinking")
_NOT_WORDS = re.compile("call|tool|result|redacted|blob|file|uri|image|audio").search

_REASONING_TEXT = re.compile(r'"(?:reasoning_content|thinking)": ?"').search
_BEGINS_AS_MESSAGES = re.compile(r"""\[?\s*\{\s*["']""").match
# Some instrumentations record an object's repr where others record JSON.
_REPR = re.compile(r'"?(?=\w{1,80}+\()(\w*(?:Response|Message|Completion|Call)\w*)\((?:\s|\\n)*\w+=').match
_TEXTS_IN_REPR = re.compile(r"""\b(?:text|content)=(?:'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)")""").findall
_ESCAPED_NEWLINE = re.compile(r"\\+n")
_REPR_CHARACTERS = 8192


class _Part(Struct, gc=False):
    type: Literal["text", "tool_call"]
    content: str | None = None
    name: str = ""
    arguments: Raw = Raw()


class _Message(Struct, gc=False):
    role: Literal["assistant"]
    parts: list[_Part]


_decode_standard = json.Decoder(tuple[_Message]).decode


class _Found:
    __slots__ = ("reasoning", "visible", "withheld")

    def __init__(self) -> None:
        self.visible: list[str] = []
        self.reasoning: list[str] = []
        self.withheld = False

    def add(self, value: Plain, into: list[str], depth: int) -> None:
        if type(value) is str:
            self._add_text(value, into)
        elif not depth:
            return
        elif type(value) is list:
            for item in value:
                self.add(item, into, depth - 1)
        elif type(value) is dict and value.get("role") not in _OTHER_SPEAKERS:
            self._add_part(value, into, depth - 1)

    def words(self) -> str | None:
        if self.visible:
            return "\n".join(self.visible)
        return None if self.withheld else "\n".join(self.reasoning)

    def _add_part(self, part: dict[str, Plain], into: list[str], depth: int) -> None:
        kind = part.get("type")
        # With content capture off, some frameworks keep the parts and leave out what is in them.
        if kind == "tool_call":
            self.withheld |= "arguments" not in part
            return
        if kind == "text":
            self.withheld |= len(part) == 1
        elif kind in _REASONING_TYPES or part.get("thought") is True:
            into = self.reasoning
        elif type(kind) is str and _NOT_WORDS(kind):
            return
        keys = _INSIDE_REASONING if into is self.reasoning else _TEXT_KEYS
        for key, value in part.items():
            if key in keys:
                self.add(value[-1:] if key == "messages" and type(value) is list else value, into, depth)
            elif key in _REASONING_KEYS and not (type(value) is dict and "effort" in value):  # That is a setting.
                self.add(value, self.reasoning, depth)

    def _add_text(self, text: str, into: list[str]) -> None:
        if text in WITHHELD:
            self.withheld = True
        elif found := _REPR(text):
            if "Call" not in found[1]:
                into = self.reasoning if "Reasoning" in found[1] else into
                escaped = filter(None, map("".join, _TEXTS_IN_REPR(text, 0, _REPR_CHARACTERS)))
                into += [_ESCAPED_NEWLINE.sub("\n", one).replace("\\", "") for one in escaped]
        # LangChain has each text twice.
        elif text and not text.isspace() and (not into or into[-1] != text):
            into.append(text)


def standard_answer(recorded: Plain) -> tuple[str, tuple[str, ...]] | None:
    """The words and the tools of an answer in the commonest form, at a third of the cost. None for any other."""
    if type(recorded) is not str or '"parts"' not in recorded or not fits_parsed(recorded):
        return None
    try:
        (message,) = _decode_standard(recorded)
    except (ValueError, RecursionError):
        return None
    words, tools = "", []
    for part in message.parts:
        if part.type == "tool_call" and part.name and part.arguments:
            tools.append(part.name)
        elif words or not (text := part.content) or text in WITHHELD or text.isspace() or _REPR(text):
            return None
        else:
            words = text
    return words, tuple(tools[:MAX_ANNOUNCED])


def own_words(answer: Plain, recorded: Plain) -> str | None:
    """None if they were not captured. `answer` is `recorded`, parsed."""
    first = answer[0] if type(answer) is list and answer else answer
    if not first:
        return None
    if type(first) is dict and _MESSAGE_KEYS.isdisjoint(first):  # Structured output, with no message around it.
        answer = recorded if type(recorded) is str else list(first.values())
    elif type(answer) is str and _BEGINS_AS_MESSAGES(answer):  # Cut short, so its words cannot be told from the rest.
        return None
    found = _Found()
    found.add(answer, found.visible, _MAX_DEPTH)
    return found.words()


def last_words(answer: Plain, recorded: Plain) -> str | None:
    """For the answer of an agent or a node, which may be all its messages."""
    match answer:
        case [*_, {"role": _} as last]:
            return own_words(last, recorded)
    return own_words(answer, recorded)


def words_among(texts: Iterable[tuple[Plain, Plain]]) -> str | None:
    """For an answer that is spread over attributes: each text, with its type or role if it has one."""
    found = _Found()
    for text, kind in texts:
        found.add(text, found.reasoning if kind in _REASONING_TYPES else found.visible, _MAX_DEPTH)
    return found.words()


def may_hold_reasoning(recorded: Plain) -> bool:
    """Whether a provider's reply is worth parsing for reasoning, which attributes of their own often leave out."""
    return type(recorded) is str and _REASONING_TEXT(recorded) is not None
