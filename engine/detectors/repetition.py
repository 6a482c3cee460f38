"""repetitive_delegation: one edge is used far more than is usual, or than the others are."""

from engine.detectors.base import Detector
from engine.findings import CRITICAL, WARNING, Finding, Trigger
from engine.rules import Rules
from engine.state.conversation import Conversation
from engine.state.graph import Edge, Graph

_SUMMARY = "Repetitive delegation detected: {path} ({count} events)"
_THRESHOLDS = ("warning_threshold", "critical_threshold")
HEAVY = Trigger("repetitive_delegation", "hard_limit", _SUMMARY, thresholds=_THRESHOLDS)
OUTLIER = Trigger(
    "repetitive_delegation",
    "z_score",
    _SUMMARY,
    advice="This edge is far busier than the others. If it is meant to be, raise z_score_threshold.",
    thresholds=_THRESHOLDS,
)

WEIGHT_LIMIT = 10.0
LEAST_EDGES, LEAST_DELEGATIONS = 10, 20


class Repetition(Detector):
    def on_edge(self, edge: Edge, graph: Graph, conversation: Conversation, rules: Rules) -> Finding | None:
        count, warning_at, critical_at = edge.count, rules.warning_threshold, rules.critical_threshold
        if count < warning_at and count < critical_at:
            return None
        if edge.weight > WEIGHT_LIMIT:
            trigger = HEAVY
        elif graph.size >= LEAST_EDGES and graph.delegations >= LEAST_DELEGATIONS and _stands_out(edge, graph, rules):
            trigger = OUTLIER
        else:
            return None
        ends, severity = edge.ends, CRITICAL if count >= critical_at else WARNING
        key = ("repetitive_delegation", ends[0], ends[1])
        return Finding(trigger, key, severity, ends, count, warning_at, critical_at)


def _stands_out(edge: Edge, graph: Graph, rules: Rules) -> bool:
    mean = graph.weight_sum / graph.size
    variance = graph.weight_squares / graph.size - mean * mean
    # The margin keeps rounding from passing a score that equals the threshold.
    return variance > 1e-9 and bool(edge.weight - mean > (rules.z_score_threshold + 1e-9) * variance**0.5)
