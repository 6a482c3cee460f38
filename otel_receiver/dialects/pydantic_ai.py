"""Pydantic AI. A run that is given no conversation invents one, and the tool that returns its output has no span."""

import re

from otel_receiver.dialects.model import Dialect, Reading


def _refine(reading: Reading) -> None:
    if reading.announced:
        reading.drop_answer_tools(lambda tool: tool.startswith("final_result"))


PYDANTIC_AI = Dialect(
    "pydantic-ai",
    scopes=("pydantic-ai",),
    attributes={
        "agent": ("agent_name",),
        "conversation": ("pydantic_ai.root_conversation_id",),
        "arguments": ("tool_arguments",),
        "result": ("tool_response",),
        "answer": ("final_result",),
    },
    refine=_refine,
    made_up_ids=re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f-]{21}"),
    arguments_remedy="set include_content=True in InstrumentationSettings",
)
