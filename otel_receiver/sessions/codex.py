"""Codex's rollouts. Each thread has a file, in which a reply's items come first and its usage after them."""

from collections.abc import Mapping
from pathlib import Path, PurePath

from msgspec import structs

from engine.bounded_map import BoundedMap
from engine.content import Digester
from engine.seen_ids import SeenIds
from engine.steps import ModelCall, Step, ToolCall, clip
from otel_receiver.counts import Counts
from otel_receiver.decode import Fields
from otel_receiver.programs import codex
from otel_receiver.programs.agents import MAIN_AGENT
from otel_receiver.programs.values import object_of
from otel_receiver.scalars import name_of, time_of
from otel_receiver.sessions.codex_lines import (
    CALLS,
    RESULTS,
    TURN_ENDS,
    Item,
    Payload,
    Rollout,
    Total,
    Usage,
    read_line,
)
from otel_receiver.sessions.codex_team import Team
from otel_receiver.sessions.threads import (
    MAX_THREADS,
    UUID_LENGTH,
    Call,
    Source,
    Thread,
    Threads,
    stable_digest,
    stem_of,
    text_of,
)

SERVICE = "codex"
MAX_ENTRIES = 100_000

_LINE_TYPES = (b'"session_meta"', b'"response_item"', b'"event_msg"', b'"turn_context"', b'"token_usage_record"')
_NOTIFICATION = "<subagent_notification>"


class _Agent:
    """What one thread's next lines depend on."""

    def __init__(self, thread: Thread) -> None:
        self.thread = thread
        self.total: Total | None = None
        """The counter of usage as it last stood. It is written again with every change of the rate limits."""
        self.has_records = False
        self.is_recorded = False
        """The latest reply's usage has had a line of its own, which the counter is about to repeat."""
        self.is_replying = False
        """Items have come since the last usage."""
        self.is_prompted = True
        """A prompt or a result has come since the last item."""
        self.words = self.reasoning = b""
        self.scripts: set[str] = set()
        """The open calls that run a script."""
        self.inner_calls = 0
        """Those of the open scripts that have been counted."""
        self.addressees: dict[str, str] = {}
        self.patience = codex.Patience()


class CodexTranscripts:
    title = "Codex"
    dialect = "codex-transcript"
    service = SERVICE

    def __init__(self, counts: Counts, digester: Digester) -> None:
        self._digester = digester
        self.threads = Threads(SERVICE, counts, digester)
        self._team = Team(self.threads, counts)
        self._agents: BoundedMap[str, _Agent] = BoundedMap(MAX_THREADS, counts.count_eviction)
        self._seen = SeenIds(MAX_ENTRIES, counts.count_eviction)

    @staticmethod
    def folders(home: Path, environ: Mapping[str, str]) -> list[Path]:
        own = Path(environ.get("CODEX_HOME") or home / ".codex")
        return [own / "sessions", own / "archived_sessions"]

    @staticmethod
    def recognises(fields: Fields) -> bool:
        if "type" not in fields:
            return fields.keys() >= {"id", "timestamp", "instructions"}
        return "payload" in fields and bytes(fields["type"]) in _LINE_TYPES

    def source_of(self, path: PurePath) -> Source:
        """A session is kept at YYYY/MM/DD/rollout-TIME-ID.jsonl."""
        return Rollout(stem_of(path)[-UUID_LENGTH:], MAIN_AGENT)

    def parse(self, text: bytes, source: Source) -> tuple[float, Payload] | None:
        assert isinstance(source, Rollout)
        return read_line(text, source)

    def identity(self, time: float, entry: Payload, source: Source) -> int | None:
        assert isinstance(source, Rollout)
        return None if source.is_bare and not entry.call_id else stable_digest(*_marks(time, entry, source))

    def steps(self, time: float, entry: Payload, source: Source) -> list[Step]:
        assert isinstance(source, Rollout)
        thread = source.thread = self._team.thread_of(source)
        if (entry.call_id or not source.is_bare) and not self._seen.add(_marks(time, entry, source)):
            return []
        agent = self._agents.put(source.conversation, self._agents.get(source.conversation) or _Agent(thread))
        agent.thread, kind = thread, entry.type
        thread.model, thread.provider = name_of(entry.model) or source.model or thread.model, source.provider
        if kind == "token_usage_record":
            agent.has_records = agent.is_recorded = True
            return [_model_call(time, agent, source, entry.usage or Usage())]
        if kind == "token_count":
            return _counted(time, agent, source, entry)
        if kind in CALLS:
            return _go_on_replying(time, agent, source) + self._call(time, agent, source, entry)
        if kind in RESULTS:
            return self._result(time, agent, entry)
        if kind == "reasoning" or entry.role == "assistant":
            return _words(time, agent, source, entry)
        if kind in TURN_ENDS:
            return self._end_turn(time, agent, source, entry)
        if entry.item and entry.item.type != "UserMessage":
            return self._inner_call(time, agent, entry.item, time_of(entry.started_at_ms) or time)
        return self._heard(time, agent, source, entry)

    def _heard(self, time: float, agent: _Agent, rollout: Rollout, entry: Payload) -> list[Step]:
        """A person's prompt has an event of its own, which tells it from what Codex sends in the user's role."""
        thread, agent.is_prompted = agent.thread, True
        text = text_of(entry.item.content if entry.item else entry.message or entry.content)
        if entry.type == "agent_message":
            head, _, answer = text.partition("\nPayload:\n")
            return self._team.told(time, thread, clip(entry.author), answer) if "FINAL_ANSWER" in head else []
        if text.startswith(_NOTIFICATION):
            notice = object_of(text.removeprefix(_NOTIFICATION).rpartition("</")[0].strip())
            name = notice.get("agent_path") or notice.get("agent_id")
            return self._team.told_status(time, thread, name, notice.get("status"))
        is_prompt = entry.type in ("user_message", "item_completed") or (rollout.is_bare and entry.role == "user")
        if not (is_prompt and rollout.agent == MAIN_AGENT and not thread.instance and codex.is_typed(text)):
            return []
        return _settle(time, agent, rollout) + thread.user_turn(time, text)

    def _call(self, time: float, agent: _Agent, rollout: Rollout, entry: Payload) -> list[Step]:
        thread, call_id = agent.thread, clip(entry.call_id or "")
        given = entry.input or entry.arguments or entry.action
        name = entry.name or entry.type.removesuffix("_call")
        if entry.namespace and entry.namespace.startswith("mcp__"):
            name = f"{entry.namespace.removesuffix('__')}__{name}"
        if name == codex.SPAWN_TOOL:
            return thread.call_agent(time, call_id, *codex.subagent_of(given))
        if name in codex.FOLLOW_UP_TOOLS:
            addressee, task = codex.follow_up_of(given)
            addressee, target = self._team.addressee(thread, rollout, addressee)
            steps = thread.call_agent(time, call_id, target, task)
            agent.addressees = {key: each for key, each in agent.addressees.items() if key in thread.calls}
            agent.addressees[call_id] = addressee
            return steps
        steps = thread.call_tool(time, call_id, clip(codex.tool_of(name, given)), codex.arguments_of(given))
        if name in (codex.SCRIPT_TOOL, codex.SCRIPT_WAIT_TOOL):
            agent.scripts = agent.scripts & thread.calls.keys() | {call_id}
        # Without records, a reply's usage may be written only after its results.
        if not agent.has_records and (announced := _announced(agent, rollout)):
            steps.append(thread.model_call(time, announced=announced, calls=0))
        return steps

    def _result(self, time: float, agent: _Agent, entry: Payload) -> list[Step]:
        thread, call_id, agent.is_prompted = agent.thread, clip(entry.call_id or ""), True
        call = thread.calls.pop(call_id, None)
        if call is None:
            return []
        given = entry.output.get("content", entry.output) if isinstance(entry.output, dict) else entry.output
        output = text_of(entry.tools if given is None else given)
        if call.target:
            agent.patience.is_waiting(codex.SPAWN_TOOL, time)
            return self._team.receipt(time, thread, call, agent.addressees.pop(call_id, ""), output)
        if call_id in agent.scripts:
            agent.scripts.remove(call_id)
            inner_calls, agent.inner_calls = agent.inner_calls, max(0, agent.inner_calls - 1) if agent.scripts else 0
            if inner_calls:
                return []
        steps = []
        if call.tool == codex.WAIT_TOOL:
            for name, status in object_of(object_of(output).get("status")).items():
                steps += self._team.told_status(time, thread, name, status)
        return [*steps, _finish(time, agent, call, codex.result_of(output))]

    def _inner_call(self, time: float, agent: _Agent, item: Item, began: float) -> list[Step]:
        """A script counts as the calls that it made, and as one call only where the rollout shows none of them."""
        if not agent.scripts:  # A command that its script left running has been counted with that.
            return []
        agent.inner_calls += 1
        failed = item.status == "failed"
        if item.type == "CommandExecution":
            result = codex.command_result(item.aggregated_output or "", item.exit_code)
            tool, given = (
                codex.COMMAND_TOOL,
                {"cmd": text_of(item.command[-1:] if type(item.command) is list else item.command)},
            )
        elif item.type == "FileChange":
            tool, given = codex.PATCH_TOOL, item.changes
            result = codex.Result((item.stdout or "") + (item.stderr or ""), failed)
        else:
            tool, given = clip(item.tool), item.arguments
            result = codex.Result(text_of(object_of(item.result).get("content") or item.result or item.error), failed)
        return [_finish(time, agent, Call(tool, began, self._digester.asked(given)), result)]

    def _end_turn(self, time: float, agent: _Agent, rollout: Rollout, entry: Payload) -> list[Step]:
        steps, thread = _settle(time, agent, rollout), agent.thread
        if not thread.instance:
            return steps + thread.end_run(time)
        answer = text_of(object_of(entry.error).get("message") or entry.error) or entry.last_agent_message
        return steps + self._team.answered(time, thread, rollout, answer, failed=bool(entry.error))


def _marks(time: float, entry: Payload, rollout: Rollout) -> tuple[object, ...]:
    """Enough to tell a thread's lines of one millisecond apart, with none of their text."""
    own = entry.call_id or entry.response_id or entry.author or (entry.item and entry.item.id) or entry.id
    size = entry.info.total if entry.info else len(text_of(entry.message or entry.content))
    return rollout.conversation, time, entry.type, entry.role, own, size


def _words(time: float, agent: _Agent, rollout: Rollout, entry: Payload) -> list[Step]:
    steps = _go_on_replying(time, agent, rollout)
    if entry.type == "reasoning":
        agent.reasoning = agent.thread.said([text_of(entry.summary), text_of(entry.content)]) or agent.reasoning
        return steps
    agent.words = agent.thread.said([text_of(entry.content)]) or agent.words
    return steps + _without_usage(time, agent, rollout) if rollout.is_bare else steps


def _go_on_replying(time: float, agent: _Agent, rollout: Rollout) -> list[Step]:
    if not agent.is_prompted:
        return []
    steps = _without_usage(time, agent, rollout)
    agent.is_prompted, agent.is_replying, agent.thread.running = False, True, True
    return steps


def _without_usage(time: float, agent: _Agent, rollout: Rollout) -> list[Step]:
    """A reply that is over still counts where the version or the provider reports no usage at all."""
    if not agent.is_replying or agent.total or agent.has_records:
        return []
    return [_model_call(time, agent, rollout, Usage())]


def _counted(time: float, agent: _Agent, rollout: Rollout, entry: Payload) -> list[Step]:
    if not entry.info or entry.info.total == agent.total:
        return []
    total, last = entry.info.total, entry.info.last
    is_first, is_recorded, agent.total, agent.is_recorded = agent.total is None, agent.is_recorded, total, False
    is_taken_over = is_first and not agent.is_replying and (rollout.is_fork or total.input_tokens > last.input_tokens)
    # After a compaction, `last` is only an estimate of the context's size.
    if is_recorded or is_taken_over or not (last.input_tokens or last.output_tokens):
        return []
    return [_model_call(time, agent, rollout, last)]


def _model_call(time: float, agent: _Agent, rollout: Rollout, usage: Usage) -> ModelCall:
    said = (agent.words or agent.reasoning) if agent.is_replying else None
    agent.is_replying, agent.words, agent.reasoning = False, b"", b""
    # A reply may follow another with nothing between, but one without usage is told by what comes between.
    agent.is_prompted |= usage.input_tokens > 0
    step = agent.thread.model_call(time, announced=_announced(agent, rollout), said=said)
    step.input_tokens, step.output_tokens = usage.input_tokens, usage.output_tokens
    step.cache_read_tokens = usage.cached_input_tokens or 0
    step.cache_write_tokens = usage.cache_write_input_tokens or 0
    return step


def _announced(agent: _Agent, rollout: Rollout) -> tuple[str, ...]:
    """A call that may be waiting for a person, or that waits on purpose, has not stalled."""
    if rollout.asks_permission or agent.inner_calls:
        return ()
    tools = tuple(call.tool for call in agent.thread.calls.values() if not call.target)
    return () if any(tool in codex.WAITS or tool in codex.WAITS_FOR_A_PERSON for tool in tools) else tools


def _finish(time: float, agent: _Agent, call: Call, result: codex.Result) -> Step:
    step = agent.thread.finish(time, call, result.text, failed=result.failed, exit_code=result.exit_code)
    if agent.patience.is_waiting(call.tool, time) and isinstance(step, ToolCall) and step.content and not step.failed:
        step.content = structs.replace(step.content, moved=True)
    return step


def _settle(time: float, agent: _Agent, rollout: Rollout) -> list[Step]:
    steps = _without_usage(time, agent, rollout)
    agent.is_prompted, agent.scripts, agent.inner_calls, agent.patience = True, set(), 0, codex.Patience()
    return steps + agent.thread.settle()
