"""Finds the spans that record one and the same call, whether they lie one inside the other or side by side.

Each span has one partner at most, and only from another instrumentation or from within. So two real calls stay two,
however alike they are. The outermost span stands for the call, since it knows the agent and the conversation.
"""

import re
from bisect import bisect, insort
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from engine.bounded_map import BoundedMap
from otel_receiver.counts import Counts
from otel_receiver.dialects.mcp import MCP
from otel_receiver.dialects.model import AGENT, MODEL, TOOL, UNKNOWN, WRAPPER
from otel_receiver.dialects.tool_names import is_same_tool
from otel_receiver.spans.records import SpanRecord, Usage
from otel_receiver.spans.tree import MISSING, Tree

KEPT_CALLS = 20_000
"""Of all services together, for a partner that is still to come."""
MAX_SOURCES = 2_000
COMPARED_CALLS = 16
"""Of each other instrumentation, on either side of a call's end."""
COMPARED_SOURCES = 8
COMPARED_SERVICES = 64
SHARED_TIME = 0.9
"""Of the shorter span."""
CLOSE_SECONDS = 0.25
"""Two layers around one call begin and end within this, unless one of them queues or retries."""
PATIENT_DELAYS = 6
"""Together they outlast two batches of another process's exporter."""
_MAX_UNPLACED = 8
_CALLS = frozenset({MODEL, TOOL})
_MCP_SERVERS = ("", MCP.name)
"""Stands for the service of MCP's spans that begin a trace, since any other service may have made those calls."""
_AROUND_MODEL = re.compile(r"^(?:[a-z-]+\.)+|(?:[-@](?:\d{4}-\d\d-\d\d|\d{3,8}|latest))?(?:-v\d+:\d+)?$")
"""Bedrock's region and maker, and a version."""

Tally = tuple[int, ...]
"""Calls, and then input, output, cache read, cache write and one-hour cache write tokens."""


class Call(Struct, gc=False, eq=False):
    """One span's record of a call. Links lead only outwards, so there are no cycles to collect."""

    span: SpanRecord
    end: float
    is_taken_up: bool = False
    is_nested: bool = False
    """It is a model call inside or around another. The tree adds those up, since one may hold several."""
    counted: Tally = ()
    """On the outermost: what has been emitted for the call."""
    outer: "Call | None" = None
    inner: tuple[SpanRecord, ...] = ()
    """The other spans of the call, outermost first."""

    def outermost(self) -> "Call":
        call = self
        while call.outer is not None:
            call = call.outer
        return call

    def at_its_best(self) -> SpanRecord:
        """A tool's span, with the fullest content that any record of the call has."""
        spans = self.span, *self.inner
        best = max(spans, key=_fullness)
        content = best.content
        # The same result twice in a row looks like standing still, so only the first to be read may have moved.
        if content and any(span.content and span.content.moved for span in spans):
            content = replace(content, moved=True)
        failed = any(span.failed for span in spans)
        error = next((span.error for span in spans if span.error), "")
        return replace(self.span, content=content, call_content=best.call_content, failed=failed, error=error)


_end = attrgetter("end")
_Sources = dict[str, list[Call]]
"""By instrumentation scope, in order of their ends."""


class RecentCalls:
    """Those of all traces, since an instrumentation that is not made current leaves the next one a trace of its own."""

    def __init__(self, counts: Counts) -> None:
        self._calls: BoundedMap[tuple[str, str], _Sources] = BoundedMap(MAX_SOURCES, counts.count_eviction)
        """By service and role."""
        self._latest: dict[str, tuple[str | None, str, list[Call]]] = dict.fromkeys(_CALLS, (None, "", []))
        """By role, the service and scope of the last call, and their list. The next call usually has the same."""
        self._added = 0
        self.any_may_have_partner = False
        """Until then nothing is looked up, so the lists need not be in order."""
        self.inner_sources: BoundedMap[tuple[str, str, str], int] = BoundedMap(MAX_SOURCES, counts.count_eviction)
        """By service, scope and role, the delays for which spans wait that have been seen to be the inner of two."""

    def add(self, calls: list[Call]) -> None:
        latest = self._latest
        for call in calls:
            span = call.span
            service, scope, listed = latest[span.role]
            if span.service != service or span.scope != scope or not span.parent:
                listed = self._list_for(span)
            if self.any_may_have_partner:
                insort(listed, call, key=_end)
            else:
                listed.append(call)
        self._added += len(calls)
        if self._added >= 2 * KEPT_CALLS:
            self._forget_oldest()

    def may_have_partner(self, span: SpanRecord) -> bool:
        calls = self._calls
        return len(calls.get((span.service, span.role), ())) > 1 or (span.role == TOOL and _MCP_SERVERS in calls)

    def near(self, span: SpanRecord) -> list[Call]:
        """Those of other instrumentations that ran at the same time."""
        found: list[Call] = []
        own = span.service, span.role
        keys = [own, _MCP_SERVERS] if span.role == TOOL else [own]
        if _is_lone_server(span):
            keys = list(islice((key for key in reversed(self._calls) if key[1] == TOOL), COMPARED_SERVICES))
        for key in keys:
            for scope, calls in self._calls.get(key, {}).items():
                if scope != span.scope or key != own:
                    _add_overlapping(found, calls, span)
        return found

    def join(self, outer: Call, inner: Call) -> None:
        top, span = outer.outermost(), inner.span
        inner.outer, outer.inner = outer, (span, *inner.inner)
        if top is not outer:
            top.inner += outer.inner
        top.counted = tuple(map(max, top.counted, inner.counted)) or top.counted or inner.counted
        if (span.service, span.scope) != (outer.span.service, outer.span.scope):
            delays = 1 if span.service == outer.span.service else PATIENT_DELAYS
            self.inner_sources.put((span.service, span.scope, span.role), delays)

    def _list_for(self, span: SpanRecord) -> list[Call]:
        key = _MCP_SERVERS if _is_lone_server(span) else (span.service, span.role)
        sources = self._calls.put(key, self._calls.get(key, {}))
        listed = sources.setdefault(span.scope, []) if len(sources) < COMPARED_SOURCES else sources.get(span.scope, [])
        if not self.any_may_have_partner and (len(sources) > 1 or key is _MCP_SERVERS):
            self.any_may_have_partner = True
            for calls in self._lists():
                calls.sort(key=_end)
        if key is not _MCP_SERVERS:
            self._latest[span.role] = span.service, span.scope, listed
        return listed

    def _lists(self) -> list[list[Call]]:
        return [calls for sources in self._calls.values() for calls in sources.values()]

    def _forget_oldest(self) -> None:
        """The longest lists give way, so that a busy service does not push out a quiet one."""
        lists = self._lists()
        room, left = KEPT_CALLS, len(lists)
        for calls in sorted(lists, key=len):
            del calls[: -max(room // left, 1)]
            room, left = room - len(calls), left - 1
        self._added = KEPT_CALLS


class Calls(Struct, gc=False):
    """The model calls and tool calls of one trace."""

    _tree: Tree
    _recent: RecentCalls
    by_span: dict[str, Call] = {}
    _unplaced: dict[str, list[Call]] = {}
    """By missing span, the last calls beneath it, of which it may prove to be another record."""

    def add(self, spans: Iterable[SpanRecord]) -> None:
        by_span, unplaced, known = self.by_span, self._unplaced, self._tree.spans
        new: list[Call] = []
        earlier: list[Call] = []
        for span in spans:
            if span.role in _CALLS:
                # The tree's copy has no lists, whose size is the sender's choice.
                call = by_span[span.id] = Call(known.get(span.id, span), span.end)
                new.append(call)
            if span.id in unplaced:
                earlier += unplaced.pop(span.id)
        self._recent.add(new)
        for call in earlier + new:
            around = known.get(call.span.parent)
            if around is not None and around.role == WRAPPER:
                around = self._around(around)
            if around is None or around.role == AGENT:
                continue
            if around.role == MISSING:
                waiting = unplaced.setdefault(around.id, [])
                waiting.append(call)
                if len(waiting) > _MAX_UNPLACED:
                    del waiting[0]
            elif around.role == call.span.role and (outer := by_span.get(around.id)):
                self._nest(outer, call)

    def of(self, span: SpanRecord) -> Call:
        """The outermost record of its call, among the spans that have come."""
        call = self.by_span.get(span.id) or Call(span, span.end)
        if call.outer is not None:
            call = call.outermost()
        recent = self._recent
        is_open = recent.any_may_have_partner and not call.is_nested and recent.may_have_partner(span)
        if is_open and (partner := self._beside(call)):
            outer, inner = sorted((call, partner), key=_depth)
            self._recent.join(outer, inner)
            return outer
        return call

    def delays_for_outer_span(self, span: SpanRecord) -> int:
        """For how long it is worth waiting for a span further out, which would know more of the call."""
        inner_sources = self._recent.inner_sources
        if span.dialect != MCP.name and (span.service, span.scope, span.role) not in inner_sources:
            return 0
        call = self.of(span)
        top = call.span
        if call.is_taken_up or call.is_nested or top.trace != span.trace:
            return 0
        if top.dialect == MCP.name and (not top.parent or self._may_lie_in_missing_tool(call)):
            return PATIENT_DELAYS
        return inner_sources.get((top.service, top.scope, top.role), 0)

    def trim(self) -> None:
        self.by_span, self._unplaced = self._tree.kept(self.by_span), self._tree.kept(self._unplaced)

    def _nest(self, outer: Call, inner: Call) -> None:
        if inner.span.role == MODEL:
            outer.is_nested = inner.is_nested = True
        elif not (inner.outer or outer.inner or outer.outermost() is inner) and _is_same_inside(outer.span, inner.span):
            self._recent.join(outer, inner)

    def _around(self, span: SpanRecord) -> SpanRecord | None:
        """The nearest span above that is no mere wrapper."""
        for above in self._tree.ancestors(span):
            if above.role != WRAPPER:
                return above
        return None

    def _may_lie_in_missing_tool(self, call: Call) -> bool:
        """A missing span that has had other calls beneath it is an agent or a run."""
        around = self._around(call.span)
        return around is not None and around.role == MISSING and self._unplaced.get(around.id, [call])[0] is call

    def _beside(self, call: Call) -> Call | None:
        span = call.span
        found: list[tuple[bool, float, int, Call]] = []
        for near in self._recent.near(span):
            other = near.outermost()
            if other is not call and _is_partner(call, other):
                gap = abs(other.end - span.end) + abs(other.span.start - span.start)
                found.append((_arguments(other.span) != _arguments(span), gap, len(found), other))
        return min(found)[-1] if found else None


def _add_overlapping(found: list[Call], calls: list[Call], span: SpanRecord) -> None:
    at = len(calls) if not calls or calls[-1].end <= span.end else bisect(calls, span.end, key=_end)
    for call in reversed(calls[max(at - COMPARED_CALLS, 0) : at]):
        if call.end < span.start:
            break
        found.append(call)
    for call in calls[at : at + COMPARED_CALLS]:
        if call.span.start <= span.end:
            found.append(call)
        elif call.end > span.end + CLOSE_SECONDS:
            break


def _is_partner(call: Call, other: Call) -> bool:
    one, two = call.span, other.span
    shared = min(one.end, two.end) - max(one.start, two.start)
    is_same_time = (one.start, one.end) == (two.start, two.end)
    if not (is_same_time or shared > SHARED_TIME * min(one.end - one.start, two.end - two.start)):
        return False
    sources = {(span.service, span.scope) for span in (one, *call.inner)}
    if any((span.service, span.scope) in sources for span in (two, *other.inner)):
        return False
    if _differ(one.conversation, two.conversation) or _differ(one.agent, two.agent):
        return False
    is_close = abs(one.start - two.start) <= CLOSE_SECONDS and abs(one.end - two.end) <= CLOSE_SECONDS
    if one.trace != two.trace and one.parent and two.parent and not is_close:
        return False
    if one.usage and two.usage:
        return _is_same_usage(one.usage, two.usage, is_close, one.trace == two.trace) and not other.is_nested
    if _differ(_arguments(one), _arguments(two)) and not (is_close and one.trace == two.trace):
        return False  # Two instrumentations may spell the same arguments differently.
    return is_same_tool(one.tool, two.tool)


def is_same_embedding(one: SpanRecord, other: SpanRecord) -> bool:
    is_another_record = one.scope != other.scope or one.parent == other.id or other.parent == one.id
    tokens = {span.usage and span.usage.input_tokens for span in (one, other)}
    return is_another_record and len(tokens) == 1 and one.start < other.end and other.start < one.end


def _is_lone_server(span: SpanRecord) -> bool:
    """An MCP server that is given no trace context begins a trace for each call."""
    return not span.parent and span.dialect == MCP.name and span.role == TOOL


def _depth(call: Call) -> tuple[bool, float, bool]:
    """Least for the outer of two spans that lie side by side."""
    span = call.span
    return span.dialect == MCP.name, span.start - span.end, not span.parent


def _fullness(span: SpanRecord) -> int:
    content = span.content or span.call_content
    return 0 if content is None else 1 + 2 * bool(content.arguments) + bool(content.result)


def _arguments(span: SpanRecord) -> int:
    return span.content.arguments if span.content else 0


def _differ(one: object, other: object) -> bool:
    return bool(one and other) and one != other


def _is_same_inside(outer: SpanRecord, inner: SpanRecord) -> bool:
    """A tool that calls itself with other arguments makes another call."""
    is_own_source = (outer.service, outer.scope) == (inner.service, inner.scope)
    return is_same_tool(outer.tool, inner.tool) and not (
        is_own_source and _differ(_arguments(outer), _arguments(inner))
    )


def _is_same_usage(one: Usage, other: Usage, is_close: bool, in_one_trace: bool) -> bool:
    """Spans that begin and end together may lack counts, or disagree on one, as when one is blind to the cache."""
    pairs = (one.input_tokens, other.input_tokens), (one.output_tokens, other.output_tokens)
    equal = [mine == theirs > 0 for mine, theirs in pairs]
    if _differ(_family(one.model), _family(other.model)):
        return all(equal) and is_close and in_one_trace  # One may give a gateway's alias.
    lacks_counts = any(max(usage.input_tokens, 0) + max(usage.output_tokens, 0) == 0 for usage in (one, other))
    return all(equal) or (is_close and (any(equal) or lacks_counts or all(UNKNOWN in pair for pair in pairs)))


@lru_cache(maxsize=1024)
def _family(model: str) -> str:
    """One instrumentation may give the model that was asked for, and another the version that answered."""
    return _AROUND_MODEL.sub("", model.rpartition("/")[2].lower())
