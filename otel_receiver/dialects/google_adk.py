"""Google ADK 1 and 2. An agent used as a tool gets a session of its own, and a handled failure has no error status."""

import re

from otel_receiver.dialects.model import TOOL, WRAPPER, Dialect, Reading


def _refine(reading: Reading) -> None:
    if reading.role is not TOOL:
        return
    if reading.tool == "(merged tools)":  # Sums up parallel calls, which have their own spans.
        reading.role = WRAPPER
    elif reading.arguments == reading.result == "{}":  # What is left when content capture is off.
        reading.arguments = reading.result = None
    elif isinstance(reading.result, str) and reading.result.startswith('{"error": "'):
        reading.failed = True


GOOGLE_ADK = Dialect(
    "google-adk",
    scopes=("gcp.vertex.agent", "openinference.instrumentation.google_adk"),
    attributes={
        "arguments": ("gcp.vertex.agent.tool_call_args",),
        "result": ("gcp.vertex.agent.tool_response",),
        "answer": ("gen_ai.output.messages", "gcp.vertex.agent.llm_response"),
    },
    refine=_refine,
    made_up_ids=re.compile(r"[0-9a-f-]{36}"),
    arguments_remedy="set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY and "
    "OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental",
)
