"""The streaming APIs of Anthropic, OpenAI (Responses) and Gemini, as far as the coding agents need them."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple


class ToolCall(NamedTuple):
    name: str
    arguments: Any


class Usage(NamedTuple):
    input: int
    """Includes `cached`."""
    cached: int
    output: int
    """Includes THINKING_TOKENS."""


class Reply(NamedTuple):
    id: str
    text: str
    calls: list[ToolCall]
    usage: Usage


class Api(NamedTuple):
    conversation: str
    """The key of a request that holds the messages."""
    events: Callable[[dict, Reply], list[dict]]


THINKING_TOKENS = 10


def anthropic_events(request, reply):
    fresh = reply.usage.input - reply.usage.cached
    usage = {
        "input_tokens": fresh - fresh // 2,
        "cache_creation_input_tokens": fresh // 2,
        "cache_read_input_tokens": reply.usage.cached,
        "output_tokens": 1,
    }
    message = {"id": f"msg_{reply.id}", "type": "message", "role": "assistant", "model": request["model"]}
    blocks = [({"type": "text", "text": ""}, {"type": "text_delta", "text": reply.text})] if reply.text else []
    for index, call in enumerate(reply.calls):
        block = {"type": "tool_use", "id": f"toolu_{reply.id}_{index}", "name": call.name, "input": {}}
        blocks.append((block, {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}))

    events = [{"type": "message_start", "message": message | {"content": [], "usage": usage}}]
    for index, (block, delta) in enumerate(blocks):
        events += [
            {"type": "content_block_start", "index": index, "content_block": block},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    end = {"stop_reason": "tool_use" if reply.calls else "end_turn"}
    events.append({"type": "message_delta", "delta": end, "usage": {"output_tokens": reply.usage.output}})
    return [*events, {"type": "message_stop"}]


def responses_item(call, call_id):
    namespace, name = call.name.split(".")
    item = {"id": f"item_{call_id}", "call_id": call_id, "namespace": namespace, "name": name}
    if isinstance(call.arguments, str):
        return item | {"type": "custom_tool_call", "input": call.arguments}
    return item | {"type": "function_call", "arguments": json.dumps(call.arguments)}


def responses_events(request, reply):
    content = [{"type": "output_text", "text": reply.text}]
    items = [{"type": "message", "id": f"msg_{reply.id}", "role": "assistant", "content": content}] * bool(reply.text)
    items += [responses_item(call, f"call_{reply.id}_{index}") for index, call in enumerate(reply.calls)]
    usage = {
        "input_tokens": reply.usage.input,
        "input_tokens_details": {"cached_tokens": reply.usage.cached},
        "output_tokens": reply.usage.output,
        "output_tokens_details": {"reasoning_tokens": THINKING_TOKENS},
        "total_tokens": reply.usage.input + reply.usage.output,
    }
    return [
        {"type": "response.created", "response": {"id": f"resp_{reply.id}"}},
        *({"type": "response.output_item.done", "item": item} for item in items),
        {"type": "response.completed", "response": {"id": f"resp_{reply.id}", "usage": usage}},
    ]


def gemini_events(request, reply):
    parts = [{"text": reply.text}] if reply.text else []
    parts += [{"functionCall": {"name": call.name, "args": call.arguments}} for call in reply.calls]
    usage = {
        "promptTokenCount": reply.usage.input,
        "cachedContentTokenCount": reply.usage.cached,
        "candidatesTokenCount": reply.usage.output - THINKING_TOKENS,
        "thoughtsTokenCount": THINKING_TOKENS,
        "totalTokenCount": reply.usage.input + reply.usage.output,
    }
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP", "index": 0}
    return [{"responseId": reply.id, "candidates": [candidate], "usageMetadata": usage}]


APIS_BY_PATH_ENDING = {
    "/messages": Api("messages", anthropic_events),
    "/responses": Api("input", responses_events),
    ":streamGenerateContent": Api("contents", gemini_events),
}
