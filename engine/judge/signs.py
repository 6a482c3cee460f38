"""The signs of being stuck. Each grades one call from 0 to 1, and says what a person should make of it."""

from collections.abc import Callable
from typing import Final

from msgspec import Struct

from engine.content.problems import ABSENT, PASSING
from engine.judge.comparison import Comparison

STOCK_PHRASES, TELLING_PHRASES = 2, 6
"""A sentence makes two. Any run may say one sentence again and again, such as "Now I will run the tests"."""


class Sign(Struct, frozen=True):
    grade: Callable[[Comparison], float]
    says: str
    """It finishes "9 of the last 10 calls"."""
    advice: str
    failure_class: str = "redundant_work"
    by_size: bool = False
    """Bulk work can look the same, so this warns, and never stops a run whatever it spends."""

    @property
    def name(self) -> str:
        return self.grade.__name__


def same_error(call: Comparison) -> float:
    return call.met_before and not call.work_between and call.problem not in ABSENT and call.problem not in PASSING


def retry(call: Comparison) -> float:
    return call.repeat and call.failed and same_error(call)


def error_returns(call: Comparison) -> float:
    is_error = call.problem not in ABSENT and call.problem not in PASSING
    return call.met_before and call.work_between and (call.repeat or (is_error and not call.new_subject))


def nothing_found(call: Comparison) -> float:
    is_blank = call.same_answer or (call.met_before and call.problem in ABSENT and not call.work_between)
    return is_blank and not (call.repeat or call.new_subject)


def failed(call: Comparison) -> float:
    return call.failed and call.problem not in PASSING


def same_write(call: Comparison) -> float:
    return call.same_write


def same_call(call: Comparison) -> float:
    return call.repeat and not call.work_between and call.problem not in PASSING


def recheck(call: Comparison) -> float:
    return call.repeat and call.work_between and not call.problem


def reworded_task(call: Comparison) -> float:
    return 0.0 if call.new_subject or call.repeat else call.task_seen * call.result_seen


def old_result(call: Comparison) -> float:
    return 0.0 if call.new_subject or call.repeat or call.task_seen else call.result_seen**3


def idle_talk(call: Comparison) -> float:
    return call.idle_talk**2


def same_words(call: Comparison) -> float:
    beyond_stock = (call.words_seen * call.phrases - STOCK_PHRASES) / (TELLING_PHRASES - STOCK_PHRASES)
    return call.words_seen * min(beyond_stock, 1.0) if beyond_stock > 0 else 0.0


def same_words_in_trouble(call: Comparison) -> float:
    return call.in_trouble and same_words(call)


def same_sizes(call: Comparison) -> float:
    return call.same_sizes


def same_output(call: Comparison) -> float:
    return call.same_output


def same_result_size(call: Comparison) -> float:
    return call.same_result_size


def steady_size(call: Comparison) -> float:
    return call.steady_size


_MEND = "Fix what the tool depends on: the agent cannot get round this error. If it is normal, add it to normal_errors."
_RETHINK = "Tell the agent to try another approach, or stop the run: it is going over the same reasoning."
_LOOK = "Read the latest calls in the trace. Bulk work looks the same unless arguments and results are captured."

SIGNS: Final = (
    Sign(same_error, "met the same error", _MEND, "cascade_failure"),
    Sign(retry, "were sent again unchanged after they had failed", _MEND, "cascade_failure"),
    Sign(
        error_returns,
        "met an earlier error again",
        "Give the agent a hint, or stop the run: its changes are not touching the cause of this error.",
        "cascade_failure",
    ),
    Sign(
        nothing_found,
        "asked in other words and got the same empty or brief answer",
        "Check that what the agent seeks exists, and that it is allowed to give up.",
    ),
    Sign(
        failed,
        "failed",
        "Check what the tools depend on. If an error is normal, list it in normal_errors.",
        "cascade_failure",
    ),
    Sign(
        same_write,
        "made a change that had been made before",
        "Check whether the change has been applied more than once, and stop the run if that does harm.",
    ),
    Sign(
        same_call,
        "repeated an earlier call and got the same result",
        "Check why the agent does not accept that result. A tool that is meant to poll belongs in allow_tools.",
    ),
    Sign(recheck, "checked again and found no change", "Check whether the agent's changes have any effect."),
    Sign(
        reworded_task,
        "reworded an earlier task and brought back much the same",
        "Give the caller a rule for accepting an answer or giving up.",
    ),
    Sign(
        old_result,
        "brought back what the agent had already seen",
        "Check whether the source has any more to give. A tool that answers with a receipt belongs in write_tools.",
    ),
    Sign(
        idle_talk,
        "were to the model alone, which said nothing new",
        "Check what should end the turn: a stop condition that is never met, or a hook that refuses the stop.",
    ),
    Sign(same_words, "came with words that the model had said before", _RETHINK),
    Sign(same_words_in_trouble, "answered a setback with words that the model had said before", _RETHINK),
    Sign(same_sizes, "matched an earlier one in the size of both request and result", _LOOK, by_size=True),
    Sign(same_output, "had exactly the output size of an earlier one", _LOOK, by_size=True),
    Sign(steady_size, "got a result of the same size as the one before", _LOOK, by_size=True),
    Sign(same_result_size, "got a result of the same size as an earlier one", _LOOK, by_size=True),
)
"""Where several hold, the first names the alert."""
