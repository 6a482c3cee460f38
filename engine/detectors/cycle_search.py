"""Finds cycles among edges, with networkx."""

from collections.abc import Sequence
from functools import lru_cache

from engine.rules import is_allowed
from engine.state.graph import Edge
from engine.state.scope import Ends

CACHED_EDGES = 24
"""The conversations of a fleet have the same few small graphs, so each of those is searched once."""

Allowed = tuple[frozenset[str], ...]
"""Groups of agents that are meant to loop."""
Path = tuple[str, ...]
Tangle = tuple[frozenset[str], Path]
"""Agents that all reach one another, and one cycle among them."""


def tangles(edges: Sequence[Edge], allowed: Allowed = ()) -> tuple[Tangle, ...]:
    """Each tangle's cycle is the shortest through its first edge, or through the first that gives one not allowed."""
    ends = tuple([edge.ends for edge in edges])
    return (_search_cached if len(ends) <= CACHED_EDGES else _search)(ends, allowed) if len(ends) > 1 else ()


def busiest_cycle(edges: Sequence[Edge], allowed: Allowed) -> Path:
    """Of the cycles that are not allowed, the one whose least used edge is used most. Empty if there is none."""
    counts = sorted({edge.count for edge in edges})
    busiest: Path = ()
    # The first try is with every edge, since most often there is no cycle at all.
    low, at, high = 0, 0, len(counts)
    while low < high:
        found = tangles([edge for edge in edges if edge.count >= counts[at]], allowed)
        if path := next((path for _, path in found if not is_allowed(path, allowed)), ()):
            busiest, low = path, at + 1
        else:
            high = at
        at = (low + high) // 2
    return busiest


def _search(edges: tuple[Ends, ...], allowed: Allowed) -> tuple[Tangle, ...]:
    import networkx  # It is slow to import, and a sidecar has to start quickly.

    graph: networkx.DiGraph[str] = networkx.DiGraph()
    graph.add_edges_from(edges)
    groups = [frozenset(group) for group in networkx.strongly_connected_components(graph) if len(group) > 1]
    group_of = {agent: group for group in groups for agent in group}
    found: dict[frozenset[str], Path] = {}
    for source, target in sorted(edges, key=lambda ends: is_allowed(ends, allowed)) if allowed else edges:
        group = group_of.get(source, frozenset())
        if source != target and target in group and (group not in found or is_allowed(found[group], allowed)):
            path = (source, *networkx.bidirectional_shortest_path(graph, target, source)[:-1])
            if group not in found or not is_allowed(path, allowed):
                found[group] = path
    return tuple(found.items())


_search_cached = lru_cache(maxsize=512)(_search)
