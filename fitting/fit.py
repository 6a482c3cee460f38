"""Finds the weights under which healthy runs stay below a score of 1, and stuck ones pass it early."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from engine.judge import score
from engine.judge.signs import SIGNS
from engine.steps import Step
from fitting.runs import CONTENT, EXIT_CODES, NO_CONTENT, Run, play

FALSE_ALARM_COST = {CONTENT: 3.0, EXIT_CODES: 3.0, NO_CONTENT: 4.0}
"""Against 1 for a stuck run that is missed."""
HASHED_WORTH = 4.5
"""Of a loop among the runs reduced to hashes. Those count in one mode, and are the only real teams of agents."""
UNREAD_WORTH = 0.15
"""Of a runaway that nobody has read. About three in ten of those were not stuck."""
EXAMPLE_WORTH = 4.0
EXAMPLE_MARGIN = 0.15
EARLY_SHARES = (0.35, 0.6, 1.0)
"""A stuck run counts for each of these parts of its stuck spell, so that an early alarm is worth more."""
LABEL_NOISE = 0.05
"""Bounds what one wrong label can cost: some runs that passed hold a real loop."""
STEEPNESS, SHARPNESS, SHRINKAGE = 6.0, 20.0, 2.0

Weights = Mapping[str, tuple[float, ...]]
Array = NDArray[np.float64]

_NAMES = [sign.name for sign in SIGNS]


class Case(NamedTuple):
    source: str
    rows: Array
    """For each call with a sign, the mean of each sign in each window."""
    stuck: bool
    worth: float
    margin: float = 0.0


@contextmanager
def judging_with(weights: Weights) -> Iterator[None]:
    with patch.object(score, "TERMS", score.terms_of(weights)):
        yield


def cases_of(run: Run, mode: str, steps: list[Step]) -> list[Case]:
    source, (indices, rows) = run["source"], _rows_of(steps)
    if source == "examples":
        cases = [Case(source, rows, "stuck" in run, EXAMPLE_WORTH, EXAMPLE_MARGIN)]
    elif run["label"] == "healthy":
        cases = [Case(source, rows, False, FALSE_ALARM_COST[mode])]
    elif "hashed" in run:
        cases = [Case(source, rows, True, HASHED_WORTH)] if run["stuck"] else []
    elif run.get("stuck"):
        late = rows[np.array(indices) >= run["stuck_from"]]
        cases = [Case(source, late[: max(int(len(late) * share), 5)], True, 1 / 3) for share in EARLY_SHARES]
    else:
        cases = [Case(source, rows, True, UNREAD_WORTH)] if run["label"] == "runaway" and "stuck" not in run else []
    return [case for case in cases if len(case.rows)]


def fit(cases: list[Case]) -> Weights:
    """Each case is judged by its highest score, taken softly so that it has a slope. No weight is negative."""
    rows, lengths = np.vstack([case.rows for case in cases]), [len(case.rows) for case in cases]
    starts, owner = np.cumsum([0, *lengths[:-1]]), np.repeat(np.arange(len(cases)), lengths)
    worth, margin = np.array([case.worth for case in cases]), np.array([case.margin for case in cases])
    side = np.array([1.0 if case.stuck else -1.0 for case in cases])

    def loss(weights: Array) -> tuple[float, Array]:
        scores = rows @ weights
        shares = np.exp(SHARPNESS * (scores - np.maximum.reduceat(scores, starts)[owner]))
        shares /= np.add.reduceat(shares, starts)[owner]
        peaks = np.add.reduceat(shares * scores, starts)
        steepness = STEEPNESS * np.where(margin > 0, 3, 1)
        right = 0.5 + 0.5 * np.tanh(steepness / 2 * (side * (peaks - 1) - margin))
        noise = np.where(margin > 0, 1e-9, LABEL_NOISE)
        slope = -worth * side * steepness * right * (1 - right) / (right + noise)
        gradient = rows.T @ (slope[owner] * shares * (1 + SHARPNESS * (scores - peaks[owner])))
        return -worth @ np.log(right + noise) + SHRINKAGE * weights @ weights, gradient + 2 * SHRINKAGE * weights

    size = rows.shape[1]
    found = minimize(loss, np.full(size, 0.2), jac=True, method="L-BFGS-B", bounds=[(0, None)] * size).x
    return {
        name: tuple(row) for name, row in zip(_NAMES, found.round(2).reshape(len(_NAMES), -1).tolist(), strict=True)
    }


def _rows_of(steps: list[Step]) -> tuple[list[int], Array]:
    """Under weights of zero nothing is ever stuck, so the engine shows every call's signs as they are."""
    indices, rows, last = [], [], None
    with judging_with(dict.fromkeys(_NAMES, (0.0, 0.0, 0.0))):
        for index, (step, engine) in enumerate(zip(steps, play(steps), strict=True)):
            conversation = engine.store.conversation(step.conversation, step.service)
            instance = conversation.work.judge.instances.get((step.agent, "")) if conversation else None
            if instance and instance.recent and instance.recent[-1].signs and instance.recent[-1] is not last:
                last, row = instance.recent[-1], np.zeros((len(_NAMES), len(score.WINDOWS)))
                for age, call in enumerate(reversed(instance.recent)):
                    for name, value in call.signs.items():
                        row[_NAMES.index(name)] += [value / size * (age < size) for size in score.WINDOWS]
                indices.append(index)
                rows.append(row.ravel())
    return indices, np.array(rows).reshape(len(rows), len(_NAMES) * len(score.WINDOWS))
