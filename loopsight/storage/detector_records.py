"""The stored form of each detector's state. `records` says what may change within a format."""

from msgspec import field

from engine.detectors import cycle, daily_budgets, explosion, fan_out, fresh_runs, rate, stall, storms, tool_chain
from engine.state.scope import DetectorState
from loopsight.storage.records import Ends, Key, Record


class Unattributed(Record):
    day: int = 0
    counts: dict[str, tuple[float, int]] = {}


class Awaited(Record):
    agent: str = ""
    tools: tuple[str, ...] = ()
    since: float = 0.0


class SlowTools(Record):
    longest: dict[str, tuple[float, float]] = {}


class Subagents(Record):
    running: int = 0
    unanswered: dict[str, int] = {}
    heights: dict[str, int] = {}
    begun: dict[str, list[int]] = {}
    depths: dict[tuple[str, str], int] = {}
    tasks: dict[int, int] = {}


class Tree(Record):
    workers: dict[tuple[str, str], None] = {}
    weight: float = 0.0
    calls: int = 0
    answers: int = 0
    silent: dict[tuple[str, str], tuple[int, int]] = {}
    started: dict[tuple[str, str], int] = {}
    awaited: dict[str, tuple[int, int]] = {}
    awaited_by_root: tuple[str, ...] = ()
    plain_tools: dict[str, None] = {}


class SameTool(Record):
    tool: str = ""
    calls: int = 0


class UnprovenCalls(Record):
    calls: int = 0


class RateWindow(Record):
    opened: float = 0.0
    current: int = 0
    previous: int = 0


class Rates(Record):
    by_edge: dict[Ends, RateWindow] = {}
    overall: RateWindow = field(default_factory=RateWindow)
    busy_edge: tuple[str, ...] = ()


class Loop(Record):
    key: Key
    path: tuple[str, ...]
    tangle: frozenset[str]
    rotations: int = 0
    behind: int = 0
    has_others: bool = True


class Cycles(Record):
    first_lap: bool = False
    busy_from: int = 0
    busy: dict[Ends, bool] = {}
    senders: set[str] = set()
    receivers: set[str] = set()
    loops: dict[str, Loop] = {}
    loop_of: dict[str, str] = {}
    next_search: int = 0
    put_off: bool = False


class FreshRun(Record):
    began: float = 0.0
    agent: str = ""
    prompt: int = 0
    first_input: int = 0
    last_input: int = 0
    last_output: int = 0
    words: bytes | None = None
    calls: list[int] = []
    unseen_results: int = 0
    failure: int = 0
    counted: tuple[int, int, int, float, float] | None = None


class Storm(Record):
    series: list[int] = []
    refused: list[int] = []


DETECTOR_RECORDS: dict[str, tuple[type[DetectorState], type[Record]]] = {
    "awaited": (stall.Awaited, Awaited),
    "slow_tools": (stall.SlowTools, SlowTools),
    "subagents": (explosion.Subagents, Subagents),
    "tree": (fan_out.Tree, Tree),
    "same_tool": (tool_chain.SameTool, SameTool),
    "unproven_calls": (tool_chain.UnprovenCalls, UnprovenCalls),
    "rates": (rate.Rates, Rates),
    "fresh_run": (fresh_runs.FreshRun, FreshRun),
    "storm": (storms.Storm, Storm),
    "cycles": (cycle.Cycles, Cycles),
    "unattributed": (daily_budgets.Unattributed, Unattributed),
}
"""By the name under which it is stored."""
