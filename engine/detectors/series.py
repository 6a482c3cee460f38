"""Sorts finished runs into series that are alike, and tells whether a machine starts them and what they cost.

Each run joins two series. The one by task holds runs with the same prompt that brought nothing new, which content
proves. The one by size holds runs with the same calls and token counts, which needs no content and bears a clock in
the prompt, but proves nothing: a batch of short questions looks the same.
"""

from typing import Final
from zlib import crc32

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from engine.detectors.fresh_runs import MAX_STEPS, FreshRun
from engine.spend import Usage

PROMPT_WOBBLE: Final = 7
"""Tokens by which the same prompt may differ, for a clock or an id in it."""
LABEL_TOKENS: Final = 3
REMARK_TOKENS: Final = 40
"""Between these sizes, a new answer may be "nothing to do" in other words. A shorter or longer one is work."""

STEADY: Final = 20
"""The rhythm that tells a timer or a restart from people, who come at random."""
STEADY_SECONDS = 60.0
ON_TIME, ROUGHLY_ON_TIME, OFF_TIME = 2, 1, -3
SLOW_SECONDS = 900.0
IDLE_SECONDS = 15.0


class Series(Struct, gc=False):
    agent: str
    proven: bool
    began: float
    latest: float
    """When its first and its latest run began."""
    paid_until: float = 0.0
    """Each run adds the time for which its cost would keep a cheap job going. Past this, the series is over."""
    gap: float = 0.0
    pace: float = 0.0
    """The seconds between its latest two runs, and the mean of late."""
    rhythm: int = 0
    runs: int = 0
    weight: float = 0.0
    unbooked: tuple[int, float] = (0, 0.0)
    """The tokens and dollars that no incident has yet."""
    in_storm: bool = False
    first_input: float = 0.0
    last_input: float = 0.0
    output: float = 0.0
    prompt: int = 0
    prompts_differ: bool = False
    words: int = 0
    failure: int = 0
    calls: int = 0
    seen: list[int] = []
    """The calls and answers of a task's runs."""

    @property
    def steady(self) -> bool:
        """Trials that are launched together keep time too, but only for a moment."""
        return self.rhythm >= STEADY and self.latest - self.began >= STEADY_SECONDS

    def is_over(self, time: float) -> bool:
        # Files may be read in any order.
        return time > self.paid_until or time < self.latest - SLOW_SECONDS

    def restart(self) -> None:
        self.runs, self.weight, self.unbooked, self.paid_until = 0, 0.0, (0, 0.0), self.latest
        self.began, self.rhythm, self.in_storm = self.latest, min(self.rhythm, 0), False

    def charge(self, runs: int, tokens: int, usd: float, weight: float, allowance: float) -> None:
        """`allowance` is the dollars a second that are cheap."""
        self.runs += runs
        self.weight += weight
        self.unbooked = (self.unbooked[0] + tokens, self.unbooked[1] + usd)
        self.paid_until += weight / allowance

    def excess(self, time: float, allowance: float) -> float:
        """What it has spent beyond a cheap job's allowance."""
        return max(self.paid_until - time, 0.0) * allowance

    def keep_time(self, run: FreshRun, ended: float) -> None:
        gap, before = run.began - self.latest, self.gap
        # Several workers that one timer wakes are one beat.
        if gap <= before / 10:
            return
        self.latest, self.gap = run.began, gap
        self.pace += (gap - self.pace) / 4 if before else gap
        if before:
            # The limit is under 2, or every other run of a steady batch would keep time too.
            ratio = max(gap / before, before / gap)
            beat = ON_TIME if ratio < 1.05 else ROUGHLY_ON_TIME if ratio < 1.9 else OFF_TIME
            # An evaluation also repeats a task, but it does something, back to back, and not for hours.
            idles = not run.calls and run.last_output <= REMARK_TOKENS and gap - (ended - run.began) >= IDLE_SECONDS
            self.add_rhythm(2 * beat if idles or gap >= SLOW_SECONDS else beat)

    def add_rhythm(self, change: int) -> None:
        self.rhythm = max(-STEADY, min(self.rhythm + change, 2 * STEADY))


def task_key(service: str, run: FreshRun) -> int:
    return _key(service, run.agent, "task", run.prompt)


def join_by_task(table: dict[int, Series], service: str, run: FreshRun) -> int:
    """Returns the key of the series, or zero if too little is captured. New work starts the series again."""
    if not run.prompt or run.unseen_results or (run.words is None and not run.calls):
        return 0
    key = task_key(service, run)
    series = _live(table, key, run) or _begin(table, key, run, proven=True)
    new = set(run.calls or [crc32(run.words or b"")]).difference(series.seen)
    # The data to work on may be in the system prompt. And a run that dies as the last one did has kept nothing.
    same_input = abs(run.first_input - series.first_input) <= PROMPT_WOBBLE + run.first_input / 200
    if not same_input or (new and not (run.failure and run.failure == series.failure)):
        series.restart()
    if new:
        series.seen = [*series.seen, *sorted(new)][-MAX_STEPS:]
    series.first_input, series.failure, series.calls = run.first_input, run.failure, len(run.calls)
    series.output = run.last_output
    return key


def join_by_size(table: dict[int, Series], service: str, run: FreshRun, usage: Usage) -> int:
    """Returns the key of the series, or zero if one that is unlike this run holds its place."""
    calls, output = run.failure or sum(run.calls) + usage.llm_calls, usage.output_tokens
    # Neighbouring keys hold neighbouring sizes, each with a place for short answers and one for long.
    place = _key(service, run.agent, "size", calls) + run.first_input // (PROMPT_WOBBLE + 1) * 2
    words = crc32(run.words) if run.words else 0
    for key in range(place - 2, place + 4):
        if key in table and (series := _live(table, key, run)) and _is_alike(series, run, output, words):
            break
    else:
        key = place + (run.last_output > REMARK_TOKENS)
        holder = _live(table, key, run)
        if holder and holder.rhythm > 0:
            holder.add_rhythm(OFF_TIME)
            return 0
        series = _begin(table, key, run, proven=False)
        series.rhythm = holder.rhythm if holder else 0
    share = 1 / min(series.runs + 1, 8)
    series.first_input += (run.first_input - series.first_input) * share
    series.last_input += (run.last_input - series.last_input) * share
    series.output += (output - series.output) * share
    series.prompts_differ = run.prompt != series.prompt
    series.prompt, series.words, series.failure, series.calls = run.prompt, words, run.failure, len(run.calls)
    return key


def _is_alike(series: Series, run: FreshRun, output: int, words: int) -> bool:
    if abs(run.first_input - series.first_input) > PROMPT_WOBBLE:
        return False
    if run.failure:
        return True
    slack = PROMPT_WOBBLE + 2 * len(run.calls)
    if abs(run.last_input - series.last_input) > slack:
        return False
    if words and words == series.words:
        return True
    same_prompt = run.prompt and run.prompt == series.prompt
    if words and not same_prompt and not LABEL_TOKENS < run.last_output <= REMARK_TOKENS:
        return False
    return abs(output - series.output) <= slack or max(output, series.output) <= REMARK_TOKENS


def _live(table: dict[int, Series], key: int, run: FreshRun) -> Series | None:
    series = table.get(key)
    return None if series is None or series.is_over(run.began) else series


def _begin(table: dict[int, Series], key: int, run: FreshRun, *, proven: bool) -> Series:
    series = table[key] = Series(run.agent, proven, run.began, run.began, run.began)
    return series


def _key(service: str, agent: str, kind: str, digest: int) -> int:
    return xxh3_64_intdigest(f"{service}\0{agent}\0{kind}{digest}".encode(errors="replace")) >> 2
