"""An alert as an entry of report.json: the AgentSonar schema, with what loopsight knows besides."""

import json
from datetime import UTC, datetime
from hashlib import sha256
from uuid import NAMESPACE_OID, uuid5

from msgspec import Struct

from engine.failure_classes import FAILURE_CLASSES
from engine.findings import SEVERITY_NAMES, Finding, ring_edges
from engine.views import AlertState, Outcome

SCHEMA_VERSION = "0.1.0"
SPAWN_PREFIXES = ("Agent_spawn:", "Task_spawn:")
NO_CONTENT = (
    "No tool arguments or results were seen. If content capture is off, turn it on "
    "(for GenAI conventions, OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT), "
    "or on /ingest send one metadata.taskId with both a task and its reply."
)


class Topology(Struct, gc=False):
    agents_involved: list[str]
    interaction_pattern: str
    agent_count: int
    occurrence_count: int
    edge_frequency: dict[str, int]
    tools_involved: list[str]
    mcp_calls_involved: list[str]
    subagent_spawns_involved: list[str]
    tool_count: int
    mcp_count: int
    task_spawn_count: int


class Thresholds(Struct, gc=False):
    warning_at: float
    critical_at: float
    current_value: float
    headroom_remaining: float


class ProviderError(Struct, gc=False):
    error_type: str


class DownstreamImpact(Struct, gc=False):
    """The schema's constants: nothing is in fact blocked."""

    blocked_agents: list[str]
    estimated_delay_seconds: float
    cascade_risk_score: float


class Evidence(Struct, omit_defaults=True, gc=False):
    trigger: str
    usd_per_minute: float
    tokens_in_window: int
    signs: tuple[str, ...] = ()
    """What the verdict rests on, in sentences."""
    score: float = 0.0
    repeating_steps: tuple[str, ...] = ()
    conversations: tuple[str, ...] = ()
    """Of an incident that spans conversations."""
    breadcrumbs: dict[str, object] = {}
    """The latest /ingest metadata, by edge."""
    covers: tuple[str, ...] = ()
    """Summaries of the alerts that this one explains."""
    covered_by: str = ""
    unpriced: bool = False
    """Some model calls have no price, so the dollars are a lower bound."""
    missing: str = ""


class Entry(Struct, omit_defaults=True, gc=False):
    schema_version: str
    event_id: str
    session_id: str
    summary: str
    timestamp: float
    timestamp_iso: str
    event_type: str
    failure_class: str
    severity: str
    coordination_fingerprint: str
    topology: Topology
    service: str | None
    conversation_id: str | None
    trace_id: str | None
    span_id: str | None
    active: bool
    outcome: Outcome | None
    """Of its incident."""
    advice: str
    evidence: Evidence
    wasted_tokens: int
    wasted_usd: float | None
    """Null when all that was spent is unpriced."""
    thresholds: Thresholds | None = None
    provider_error: ProviderError | None = None
    downstream_impact: DownstreamImpact | None = None
    failure_class_aliases: tuple[str, ...] = ()


def fingerprint(finding: Finding) -> str:
    failure_class, names = finding.trigger.failure_class, list(finding.key[1:])
    if failure_class == "cyclic_delegation":
        names = sorted(finding.agents)
    text = f'"{failure_class}":{json.dumps(names, ensure_ascii=False)}'
    return "sha256:" + sha256(text.encode(errors="replace")).hexdigest()[:16]


def edges_of(finding: Finding) -> dict[tuple[str, str], int]:
    agents = finding.agents
    if finding.edge_counts:
        return dict(zip(ring_edges(agents), finding.edge_counts, strict=True))
    if finding.trigger.failure_class in ("repetitive_delegation", "resource_exhaustion"):
        return {(agents[0], agents[1]): int(finding.count)}
    return {}


def entry_of(state: AlertState, session_id: str) -> Entry:
    alert, finding = state.alert, state.alert.finding
    failure_class = finding.trigger.failure_class
    entry = Entry(
        schema_version=SCHEMA_VERSION,
        event_id=str(uuid5(NAMESPACE_OID, ascii((session_id, state.origin, finding.key, alert.fired)))),
        session_id=session_id,
        summary=finding.summary(),
        timestamp=alert.fired,
        timestamp_iso=datetime.fromtimestamp(alert.fired, UTC).isoformat(),
        event_type="prevention" if alert.prevented else "coordination_failure",
        failure_class=failure_class,
        severity=SEVERITY_NAMES[alert.severity],
        coordination_fingerprint=fingerprint(finding),
        topology=_topology(finding),
        service=state.service or None,
        conversation_id=state.conversation_id,
        trace_id=alert.trace or None,
        span_id=alert.span or None,
        active=bool(alert.level),
        outcome=state.outcome,
        advice=finding.advice,
        evidence=Evidence(
            trigger=finding.trigger.name,
            usd_per_minute=round(state.usd_per_minute, 6),
            tokens_in_window=state.tokens_in_window,
            signs=finding.evidence,
            score=round(finding.score, 3),
            covers=state.covers,
            repeating_steps=finding.tools or (finding.agents if finding.edge_counts else ()),
            conversations=state.conversations,
            covered_by=fingerprint(state.covered_by) if state.covered_by else "",
            unpriced=state.unpriced,
            missing=NO_CONTENT if finding.trigger.stuck and not state.content_seen else "",
        ),
        wasted_tokens=state.wasted_tokens,
        wasted_usd=None if state.unpriced and not state.wasted_usd else round(state.wasted_usd, 6),
        failure_class_aliases=("duplicate_work", "replay") if failure_class == "redundant_work" else (),
    )
    if failure_class == "resource_exhaustion":
        entry.provider_error = ProviderError(finding.trigger.name)
        entry.downstream_impact = DownstreamImpact([finding.agents[1]], 0.0, 0.5)
    else:
        headroom = 0 if alert.prevented else max(finding.critical_at - finding.count, 0)
        values = (finding.warning_at, finding.critical_at, finding.count, headroom)
        entry.thresholds = Thresholds(*(round(value, 6) for value in values))
    return entry


def _topology(finding: Finding) -> Topology:
    failure_class = finding.trigger.failure_class
    agents = [agent for agent in finding.agents if agent]
    names = dict.fromkeys((*agents, *(() if failure_class == "context_cliff" else finding.tools)))
    mcp = [name for name in names if name.startswith("mcp__")]
    spawns = [name for name in names if name.startswith(SPAWN_PREFIXES)]
    tools = [name for name in names if (name in finding.tools or ":" in name) and name not in mcp + spawns]
    return Topology(
        agents,
        FAILURE_CLASSES[failure_class].interaction_pattern,
        len(set(agents)),
        0 if failure_class == "resource_exhaustion" else int(finding.count),
        {f"{source}->{target}": count for (source, target), count in edges_of(finding).items()},
        tools,
        mcp,
        spawns,
        len(tools),
        len(mcp),
        len(spawns),
    )
