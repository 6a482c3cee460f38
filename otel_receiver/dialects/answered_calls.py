"""Finds tool calls in a model call's prompt, for programs that trace their model client and not their tools.

A request for a tool proves nothing, since structured output looks the same. A result that is sent back does.
"""

from collections.abc import Iterator

from engine.steps import clip
from otel_receiver.decode.model import Plain
from otel_receiver.dialects.conventions import ANSWER_TOOLS
from otel_receiver.dialects.messages import parsed
from otel_receiver.dialects.tool_names import reads_as_name, tool_name

_LAST_MESSAGES = 64


def answered_calls(prompt: Plain) -> Iterator[tuple[str, str, Plain, Plain]]:
    """The id, tool, arguments and result of each call whose result ends the prompt. Handoffs are left out."""
    if isinstance(prompt, str) and '"tool_call' not in prompt:
        return
    messages = parsed(prompt)
    if isinstance(messages, dict):
        messages = messages.get("messages")
    results: dict[str, Plain] = {}
    for message in reversed(messages[-_LAST_MESSAGES:] if isinstance(messages, list) else ()):
        known = len(results)
        for part in _parts(message):
            match part:
                case {"type": "tool_call_response", "id": str(call), "response": result} | {
                    "tool_call_id": str(call),
                    "content": result,
                }:
                    results[call] = result
                case {"id": str(call), "name": str(tool), "arguments": arguments} | {
                    "id": str(call),
                    "function": {"name": str(tool), "arguments": arguments},
                }:
                    if call in results and _is_work(tool):
                        yield call, clip(tool), arguments, results[call]
        if len(results) == known:
            return


def _parts(message: Plain) -> list[Plain]:
    """For a message of the GenAI conventions, or of OpenAI's chat API."""
    parts = (message.get("parts") or message.get("tool_calls")) if isinstance(message, dict) else None
    return parts if isinstance(parts, list) else [message]


def _is_work(tool: str) -> bool:
    return bool(reads_as_name(tool)) and tool not in ANSWER_TOOLS and not tool_name(tool).hands_off
