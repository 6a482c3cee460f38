"""Plays a scenario of tests/data through the engine.

A step has a `kind` (llm, tool, delegate, handoff or user) and, where known, agent, tool, to, args, result, error, t
(its end), dur, conversation, model, tokens_in, tokens_out, cached, usd and text.
"""

from collections.abc import Iterator
from secrets import token_bytes
from typing import Any

from engine.content import Digester
from engine.inputs import Configuration
from engine.steps import Delegation, ModelCall, Step, ToolCall, UserTurn
from loopsight.runtime.analysis import Analysis
from loopsight.runtime.faults import Faults
from loopsight.runtime.prices import Pricer

START = 1_798_000_000.0
SECONDS_PER_STEP = 5.0

Run = dict[str, Any]


def steps_of(run: Run) -> Iterator[Step]:
    digester = Digester(token_bytes())
    for number, step in enumerate(run["steps"]):
        end, duration = START + step.get("t", number * SECONDS_PER_STEP), step.get("dur", 0.0)
        where = ("labelled", step.get("conversation", "main"), step.get("agent", ""))
        asked, answered, failed = step.get("args"), step.get("result"), step.get("error", False)
        match step["kind"]:
            case "user":
                yield UserTurn(end, *where, text=digester.prompt(step["text"]) if "text" in step else 0)
            case "llm":
                tokens = (step.get("tokens_in", 0), step.get("tokens_out", 0), step.get("cached", 0))
                yield ModelCall(
                    end, *where, "", "", step.get("model", ""), *tokens, usd=step.get("usd"), duration=duration
                )
            case "tool":
                yield ToolCall(
                    end, *where, "", "", step["tool"], duration, failed, digester.tool(asked, answered, failed=failed)
                )
            case "handoff":
                yield Delegation(end, *where, target=step["to"])
            case _:
                content = digester.call(asked, answered, failed=failed)
                yield Delegation(end - duration, *where, "", "", step["to"], True, False, duration, failed, content)


def alarmed(run: Run) -> bool:
    analysis = Analysis(Configuration(), Pricer({}), Faults())
    analysis.consume(list(steps_of(run)))
    analysis.replay.finish()
    return any(analysis.replay.engine.views.incidents())
