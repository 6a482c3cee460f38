"""All that a rule may use besides its own state."""

from collections.abc import Callable

from msgspec import Struct

from engine.dimension_keys import DimensionKeys
from engine.steps import Step
from otel_receiver.counts import Counts
from otel_receiver.spans.infer.calls import Calls, RecentCalls
from otel_receiver.spans.infer.conversation_ids import ConversationIds
from otel_receiver.spans.infer.conversations import Conversations, History
from otel_receiver.spans.infer.instances import Instances
from otel_receiver.spans.infer.known_agents import KnownAgents
from otel_receiver.spans.infer.named_scopes import NamedScopes
from otel_receiver.spans.infer.owners import Owners
from otel_receiver.spans.infer.scheduler import Scheduler
from otel_receiver.spans.infer.statements import Statements
from otel_receiver.spans.infer.strays import Strays
from otel_receiver.spans.infer.trace_dimensions import TraceDimensions
from otel_receiver.spans.records import SpanRecord
from otel_receiver.spans.tool_evidence import ToolEvidence
from otel_receiver.spans.tree import Tree


class Shared(Struct, frozen=True):
    """The same for every trace."""

    add_step: Callable[[Step], None]
    scheduler: Scheduler
    agents: KnownAgents
    named_scopes: NamedScopes
    conversations: Conversations
    strays: Strays
    recent_calls: RecentCalls
    on_estimate: Callable[[SpanRecord], None]
    counts: Counts
    dimension_keys: DimensionKeys
    stating_scopes: NamedScopes
    """Those whose traces have been seen to state dimensions."""


class Context(Struct, frozen=True, gc=False):
    """The facts about one trace that several rules need."""

    shared: Shared
    tree: Tree
    ids: ConversationIds
    history: History
    statements: Statements
    owners: Owners
    tools: ToolEvidence
    instances: Instances
    calls: Calls
    dimensions: TraceDimensions
    emit: Callable[[Step], None]
