"""The agents that each service has been seen to have, so that a tool's name can be traced back to one."""

from collections.abc import Iterable

from engine.bounded_map import BoundedMap
from otel_receiver.counts import Counts
from otel_receiver.dialects.model import TOOL, WRAPPER
from otel_receiver.dialects.tool_names import agent_key, tool_name
from otel_receiver.spans.records import SpanRecord
from otel_receiver.spans.tree import Tree

MAX_NAMES = 20_000


class KnownAgents:
    def __init__(self, counts: Counts) -> None:
        self._agents: BoundedMap[tuple[str, str], str] = BoundedMap(MAX_NAMES, counts.count_eviction)
        """By service and `agent_key`."""
        self._agent_tools: BoundedMap[tuple[str, str], None] = BoundedMap(MAX_NAMES, counts.count_eviction)
        """Service and tool, for tools inside which an agent has run."""

    def add(self, tree: Tree, spans: Iterable[SpanRecord]) -> None:
        last = ""
        for span in spans:
            if span.agent != last and span.agent and (span.role != WRAPPER or span.creates_agent):
                last = self._agents.put((span.service, agent_key(span.agent)), span.agent)
            if span.role == TOOL and span.id in tree.turns:
                self._agent_tools.put((span.service, span.tool), None)

    def spelled(self, service: str, name: str) -> str:
        """The agent that goes by this name in any spelling, if there is one."""
        return self._agents.get((service, agent_key(name)), "")

    def behind(self, service: str, tool: str) -> str:
        """The agent after which a tool is named, if there is one."""
        return self._agents.get((service, tool_name(tool).key), "")

    def may_be_behind(self, service: str, tool: str) -> bool:
        name = tool_name(tool)
        return name.delegates or (service, name.key) in self._agents or (service, tool) in self._agent_tools
