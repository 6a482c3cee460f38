"""Finds things in the many shapes in which frameworks write prompts and answers."""

import re

from msgspec import json

from engine.content import fits_parsed
from otel_receiver.decode.model import Plain

MAX_ANNOUNCED = 32
_MAX_DEPTH = 8
_PROMPT_KEYS = ("messages", "inputs", "prompt", "input", "task", "query", "question", "user_msg", "message")
_TEXT_KEYS = ("parts", "content", "text", "arguments", "blocks", "message", "choices", "raw")
_USER_ROLES = ("user", "human")
_TOOL_RESULTS = ("tool_call_response", "tool_result", "tool-result")
# Some instrumentations record an object's repr where others record JSON.
_MESSAGE_REPR = re.compile(r"ChatMessage\(_?role=<\w+\.(\w+)")
_TEXT_REPR = re.compile(r"\btext=(['\"])(.*)\1\)\]", re.DOTALL)
_decode = json.Decoder().decode


def parsed(value: Plain) -> Plain:
    """The object or array that a text spells, else the value itself."""
    if isinstance(value, str) and value[:1] in "{[" and fits_parsed(value):
        try:
            value = _decode(value)
        except (ValueError, RecursionError):
            return value
    return value


def user_text(prompt: Plain) -> str:
    """The last message, if it is the user's own words."""
    value = parsed(prompt)
    for _ in range(_MAX_DEPTH):
        match value:
            case str():
                return _without_repr(value)
            case [str(role), content] if role.isalpha():
                return text_of(content) if role in _USER_ROLES else ""
            case [*_, last]:
                value = last
            case {"role": role}:
                return text_of(value) if role in _USER_ROLES else ""
            case {"type": "constructor", "kwargs": inner} | {"type": str(), "data": inner}:
                value = inner
            case {"type": role, "content": content}:
                return text_of(content) if role in _USER_ROLES else ""
            case {"text": str(text)}:
                return text
            case dict():
                value = next((value[key] for key in _PROMPT_KEYS if key in value), None)
            case _:
                break
    return ""


def _without_repr(text: str) -> str:
    message = _MESSAGE_REPR.match(text)
    if not message:
        return text
    words = message[1] == "USER" and _TEXT_REPR.match(text, text.find("text="))
    return words[2] if words else ""


def text_of(value: Plain, depth: int = _MAX_DEPTH) -> str:
    """The words in messages, without their roles, ids and tool results."""
    if isinstance(value, str):
        return value
    if not depth:
        return ""
    if isinstance(value, dict):
        if value.get("type") in _TOOL_RESULTS:
            return ""
        value = [value[key] for key in _TEXT_KEYS if key in value] or list(value.values())
    if not isinstance(value, list):
        return ""
    return " ".join([text for item in value if (text := text_of(item, depth - 1))])


def announced_tools(messages: Plain) -> tuple[str, ...]:
    names = []
    for message in messages if isinstance(messages, list) else ():
        parts = message.get("parts") or message.get("tool_calls") if isinstance(message, dict) else None
        for part in parts if isinstance(parts, list) else (message,):
            if not isinstance(part, dict):
                continue
            if part.get("type") == "tool_call":
                name = part.get("name")
            else:
                use = part.get("toolUse") or part.get("function")
                name = use.get("name") if isinstance(use, dict) else part.get("toolName")
            if isinstance(name, str):
                names.append(name)
    return tuple(names[:MAX_ANNOUNCED])
