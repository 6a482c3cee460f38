"""cyclic_delegation: control keeps going round the same agents.

An edge is busy once it has been used as often as a warning takes. Agents that reach one another over busy edges are a
tangle, whose busiest cycle is followed by counting alone. A search is needed only when an edge is new: among the busy
ones, or among those of its tangle that are ahead of the followed cycle.
"""

from collections.abc import Sequence

from msgspec import Struct

from engine.detectors.base import Detector
from engine.detectors.cycle_search import Path, Tangle, busiest_cycle, tangles
from engine.findings import NOTICE, Finding, Key, Trigger, grade, ring_edges
from engine.rules import Rules
from engine.state.conversation import Conversation
from engine.state.graph import Edge, Graph
from engine.state.scope import DetectorState, Ends

CYCLE = Trigger(
    "cyclic_delegation",
    "cycle",
    "Cyclic delegation detected: {ring} ({count} rotations)",
    thresholds=("warning_threshold", "critical_threshold"),
)
FIRST_LAP = Trigger(
    "cyclic_delegation", "first_lap", "Control came back round: {ring}", advice="Nothing yet: one lap is no loop."
)

FIRST_LAP_EDGES = 200
"""A larger graph gives no notice of its first lap."""
FREE_EDGES, FREE_ROTATIONS = 50, 32
"""Up to these, every search is made at once. Past them searches are rationed, so that a delegation's cost is flat."""
DELEGATIONS_PER_SEARCHED_EDGE = 64
PUT_OFF_SECONDS = 2.0
SEARCHED_EDGES_PER_SECOND = 4000


class Loop(Struct, gc=False):
    """A tangle, and the cycle in it that is followed."""

    key: Key
    path: Path
    tangle: frozenset[str]
    rotations: int = 0
    behind: int = 0
    """Edges of `path` still to be used before the next rotation is complete."""
    has_others: bool = True
    """The tangle has busy edges besides those of `path`."""


class Cycles(DetectorState):
    first_lap: bool = False
    busy_from: int = 0
    """The lowest threshold of any agent so far. Zero until an edge has reached its own."""
    busy: dict[Ends, bool] = {}
    """For each, whether it is on a followed cycle."""
    senders: set[str] = set()
    receivers: set[str] = set()
    """The ends of the busy edges. An edge that does not lead from a receiver to a sender closes no cycle."""
    loops: dict[str, Loop] = {}
    """Each by the agent that its key names first, since a long key is slow to hash."""
    loop_of: dict[str, str] = {}
    next_search: int = 0
    """The number of delegations by which the last rationed search is paid for."""
    put_off: bool = False

    def suspects_loop(self) -> bool:
        return self.first_lap

    def loop_around(self, ends: Ends) -> Loop | None:
        name = self.loop_of.get(ends[0])
        return self.loops[name] if name is not None and name == self.loop_of.get(ends[1]) else None

    def add_busy(self, ends: Ends) -> None:
        self.busy.setdefault(ends, False)
        self.senders.add(ends[0])
        self.receivers.add(ends[1])

    def retire(self, loop: Loop) -> None:
        """So that it cannot hide a lesser one. Its edges keep their counts, and are new when they are used again."""
        del self.loops[loop.key[1]]
        for agent in loop.tangle:
            del self.loop_of[agent]
        self.busy = {ends: followed for ends, followed in self.busy.items() if not loop.tangle.issuperset(ends)}

    def forget_edges(self, edges: Sequence[Ends]) -> None:
        if self.busy.keys().isdisjoint(edges):
            return
        for ends in edges:
            if self.busy.pop(ends, None) is not None and (loop := self.loop_around(ends)):
                self.retire(loop)
        self.senders, self.receivers = {source for source, _ in self.busy}, {target for _, target in self.busy}


class Cycle(Detector):
    def on_edge(self, edge: Edge, graph: Graph, conversation: Conversation, rules: Rules) -> Finding | None:
        count, ends = edge.count, edge.ends
        state: Cycles | None = graph.states.get(Cycles)
        if state is None or (followed := state.busy.get(ends)) is None:
            if count >= _warning_at(rules) or (state and 0 < state.busy_from <= count):
                return self._now_busy(edge, graph, conversation, rules)
            return _first_lap(edge, graph, rules) if count == 1 else None
        name = state.loop_of.get(ends[0])
        if name is None or count != (loop := state.loops[name]).rotations + 1 or ends[1] not in loop.tangle:
            return None
        if followed:
            loop.behind -= 1
            if not loop.behind:
                return _measure(loop, edge, graph, rules)
        if loop.has_others and self._may_search(state, graph, conversation, free=count <= FREE_ROTATIONS):
            ahead = [each for each in _busy_edges_among(loop.tangle, state, graph) if each.count >= count]
            if path := busiest_cycle(ahead, rules.allow_loops):
                _follow(loop, path, state)
                return _measure(loop, edge, graph, rules)
        return None

    def on_graph_timer(self, graph: Graph, conversation: Conversation, rules: Rules) -> list[Finding]:
        state: Cycles | None = graph.states.get(Cycles)
        if not (state and state.put_off):
            return []
        state.put_off = False
        found = tangles(_busy_edges(state, graph), rules.allow_loops)
        return list(filter(None, [_take_up(tangle, None, graph, rules) for tangle in found]))

    def on_resolved(self, key: Key, conversation: Conversation, rules: Rules) -> None:
        graph = conversation.stretch.graph
        state: Cycles | None = graph.states.get(Cycles) if graph and key[1:] else None
        if state and (loop := state.loops.get(key[1])) and loop.key == key:
            state.retire(loop)

    def _now_busy(self, edge: Edge, graph: Graph, conversation: Conversation, rules: Rules) -> Finding | None:
        state, (source, target) = graph.state(Cycles), edge.ends
        threshold = _warning_at(rules)
        if not 0 < state.busy_from <= threshold:
            state.busy_from = threshold
            # Where thresholds differ by agent or have been lowered, other edges are new too.
            for each in graph.edges():
                if each.count >= threshold and each is not edge and each.ends not in state.busy:
                    state.add_busy(each.ends)
                    self._put_off(state, conversation)
        state.add_busy(edge.ends)
        if source == target or source not in state.receivers or target not in state.senders:
            return None
        if loop := state.loop_around(edge.ends):
            loop.has_others = True
            if edge.count <= loop.rotations and not rules.allows_loop(loop.path):
                return None
        if not self._may_search(state, graph, conversation, free=True):
            return None
        for tangle in tangles(_busy_edges(state, graph), rules.allow_loops):
            if tangle[0].issuperset(edge.ends):
                return _take_up(tangle, edge, graph, rules)
        return None

    def _may_search(self, state: Cycles, graph: Graph, conversation: Conversation, *, free: bool) -> bool:
        """If not, the whole graph is searched a moment later."""
        size = len(state.busy)
        if (free and size <= FREE_EDGES) or _pay_for_search(state, graph, size):
            return True
        self._put_off(state, conversation)
        return False

    def _put_off(self, state: Cycles, conversation: Conversation) -> None:
        if not state.put_off:
            state.put_off = True
            delay = PUT_OFF_SECONDS + len(state.busy) / SEARCHED_EDGES_PER_SECOND
            self.wake_at(conversation.key, conversation.heard + delay)


def _pay_for_search(state: Cycles, graph: Graph, edges: int) -> bool:
    if graph.delegations < state.next_search:
        return False
    state.next_search = graph.delegations + DELEGATIONS_PER_SEARCHED_EDGE * edges
    return True


def _first_lap(edge: Edge, graph: Graph, rules: Rules) -> Finding | None:
    source, target = edge.ends
    if target not in graph.successors or source not in graph.predecessors or graph.size > FIRST_LAP_EDGES:
        return None
    state = graph.state(Cycles)
    if state.first_lap or not (graph.size <= FREE_EDGES or _pay_for_search(state, graph, graph.size)):
        return None
    found = tangles([edge, *graph.edges()])
    if not found:
        return None
    state.first_lap, path = True, found[0][1]
    counts = tuple([each.count for each in graph.ring(path)])
    key = (CYCLE.failure_class, *sorted(path))
    return Finding(FIRST_LAP, key, NOTICE, path, min(counts), _warning_at(rules), rules.critical_threshold, counts)


def _warning_at(rules: Rules) -> int:
    first = min(rules.warning_threshold, rules.critical_threshold)
    if rules.prevent_max_rotations and rules.prevents_cycles:
        return min(first, rules.prevent_max_rotations)
    return first


def _busy_edges(state: Cycles, graph: Graph) -> list[Edge]:
    return [graph.successors[source][target] for source, target in state.busy]


def _busy_edges_among(agents: frozenset[str], state: Cycles, graph: Graph) -> list[Edge]:
    outgoing = (edge for agent in sorted(agents) for edge in graph.successors[agent].values())
    return [edge for edge in outgoing if edge.ends in state.busy and edge.ends[1] in agents]


def _take_up(tangle: Tangle, closing: Edge | None, graph: Graph, rules: Rules) -> Finding | None:
    """Follow a tangle's busiest cycle. It takes over from the loops inside it, under the key of the largest."""
    (agents, any_cycle), state = tangle, graph.state(Cycles)
    inside = _busy_edges_among(agents, state, graph)
    is_one_ring = len(inside) == len(agents)
    path = any_cycle if is_one_ring else busiest_cycle(inside, rules.allow_loops) or any_cycle
    earlier = [state.loops.pop(name) for name in sorted({state.loop_of[a] for a in agents if a in state.loop_of})]
    # An allowed loop has no alert whose key could be kept.
    keys = [each for each in earlier if not rules.allows_loop(each.path)]
    key = max(keys, key=lambda each: len(each.tangle)).key if keys else (CYCLE.failure_class, *sorted(path))
    loop = state.loops[key[1]] = Loop(key, (), agents)
    state.loop_of.update(dict.fromkeys(agents, key[1]))
    for each in earlier:
        state.busy.update(dict.fromkeys(ring_edges(each.path), False))
    rotations = min(edge.count for edge in graph.ring(path))
    kept = next((each for each in keys if each.rotations >= rotations), None)
    _follow(loop, kept.path if kept else path, state)
    loop.has_others = not is_one_ring
    finding = _measure(loop, closing or max(graph.ring(loop.path), key=lambda edge: edge.time), graph, rules)
    return None if kept and kept.tangle == agents else finding


def _follow(loop: Loop, path: Path, state: Cycles) -> None:
    state.busy.update(dict.fromkeys(ring_edges(loop.path), False))
    state.busy.update(dict.fromkeys(ring_edges(path), True))
    loop.path = path


def _measure(loop: Loop, closing: Edge, graph: Graph, rules: Rules) -> Finding:
    path = loop.path
    if path[0] != closing.ends[0] and closing.ends[0] in path:
        start = path.index(closing.ends[0])
        loop.path = path = path[start:] + path[:start]
    counts = tuple([edge.count for edge in graph.ring(path)])
    loop.rotations = rotations = min(counts)
    loop.behind = counts.count(rotations)
    warning_at, critical_at = _warning_at(rules), rules.critical_threshold
    if rules.allow_loops and rules.allows_loop(path):
        return Finding(CYCLE, loop.key, NOTICE, path, rotations, warning_at, critical_at, counts)
    severity, pace = grade(rotations, warning_at, critical_at), closing.gap
    return Finding(CYCLE, loop.key, severity, path, rotations, warning_at, critical_at, counts, (), pace, loop.tangle)
