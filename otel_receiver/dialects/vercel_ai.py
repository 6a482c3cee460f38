"""The Vercel AI SDK. An agent's name is the `functionId` that the application passes."""

from otel_receiver.dialects.model import AGENT, MODEL, TOOL, WRAPPER, Dialect, Reading

_FUNCTIONS = ("ai.generateText", "ai.streamText", "ai.generateObject", "ai.streamObject")
_ARGUMENTS_REMEDY = "leave recordInputs and recordOutputs on in the telemetry settings"
_NAMES_REMEDY = "pass a functionId in the telemetry settings"


def _refine(reading: Reading) -> None:
    if reading.role is AGENT and not reading.agent:  # The span's name is the function's or the model's.
        reading.role = WRAPPER


VERSION_6 = Dialect(
    "vercel-ai-v6",
    markers=("ai.operationId",),
    attributes={
        "operation": ("ai.operationId",),
        "agent": ("ai.telemetry.functionId",),
        "conversation": ("ai.telemetry.metadata.sessionId",),
        "tool": ("ai.toolCall.name",),
        "arguments": ("ai.toolCall.args", "ai.toolCall.input"),
        "result": ("ai.toolCall.result", "ai.toolCall.output"),
        "prompt": ("ai.prompt.messages", "ai.prompt"),
        "answer": ("ai.response.toolCalls", "ai.response.text"),
        "text": ("ai.response.text", "ai.response.object"),
        "reasoning": ("ai.response.reasoning",),
        "cache_read_tokens": ("ai.usage.inputTokenDetails.cacheReadTokens", "ai.usage.cachedInputTokens"),
        "cache_write_tokens": ("ai.usage.inputTokenDetails.cacheWriteTokens",),
    },
    roles={
        "ai.toolcall": TOOL,
        **{function.lower(): AGENT for function in _FUNCTIONS},
        **{f"{function}.{call}".lower(): MODEL for function in _FUNCTIONS for call in ("doGenerate", "doStream")},
    },
    refine=_refine,
    arguments_remedy=_ARGUMENTS_REMEDY,
    names_remedy=_NAMES_REMEDY,
)
VERSION_7 = Dialect(
    "vercel-ai-v7", scopes=("gen_ai",), refine=_refine, arguments_remedy=_ARGUMENTS_REMEDY, names_remedy=_NAMES_REMEDY
)
