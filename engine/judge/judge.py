"""Judges the calls of one turn of a conversation, each against what that instance of its agent has seen."""

from msgspec import Struct, field

from engine.bounded_map import make_room
from engine.content.problems import ABSENT, PASSING
from engine.judge import by_content, by_size, tools
from engine.judge.comparison import Comparison
from engine.judge.instance import Instance
from engine.judge.pauses import Pauses
from engine.judge.replies import Reply
from engine.judge.score import SHORT
from engine.judge.team import Team
from engine.rules import Rules
from engine.steps import Delegation, ModelCall, Return, ToolCall

REMEMBERED_INSTANCES = 256
RECENT_CALLS = 48
_MAY_BE_AWAITED = frozenset(("", *ABSENT, *PASSING))

Call = ToolCall | Delegation | Return


class Judgement(Struct, gc=False):
    call: Comparison
    instance: Instance
    stuck: bool = False
    """The call has a sign, and its agent's score is at the threshold."""
    progress: bool = False
    others_work: bool = False
    """Another instance has lately done new work."""


class Judge(Struct, gc=False):
    """Calls are numbered from 1. `weight` is what the conversation has spent by then."""

    instances: dict[tuple[str, str], Instance] = {}
    pauses: Pauses = field(default_factory=Pauses)
    team: Team | None = None
    calls: int = 0
    worked_at: int = 0
    """The latest call that was new work, by any instance."""
    rested_at: int = 0
    """The last call before the latest pause."""
    has_tokens: bool = False
    forgotten: int = 0
    """Instances that made room for others, and that the ledger has not been told of."""

    def judge_call(self, step: Call, callee: str, ended: float, weight: float, rules: Rules) -> Judgement | None:
        """None if nothing is known of it until the next model call."""
        instance, content = self._instance(step.agent, step.instance), step.content
        kind = tools.kind_of(callee, rules.write_tools) if type(step) is ToolCall else tools.AGENT
        call, reply = Comparison(callee, kind, step.failed), instance.reply
        self._begin(instance, ended, weight, rules)
        if content and (content.arguments or content.result):
            inside = self.team.take_share_seen(callee) if self.team and kind == tools.AGENT else None
            earlier = by_content.compare(call, content, inside, instance, self.calls)
            if self.team:
                self.team.add(step.agent, call, content, self.calls)
        else:
            earlier = instance.judged_at
            by_size.count_failure(call, instance, self.calls)
            if not (content and content.result_size):
                is_error = step.failed and not tools.is_normal(call, rules.normal_errors)
                if reply:
                    reply.add_unread(callee, is_error)
                return Judgement(call, instance) if is_error else None
            by_size.compare_bytes(call, content, instance.memory)
        if reply and reply.is_open:
            # The model's words count once, however many calls it asked for.
            call.words_seen, call.phrases, reply.is_open = reply.words_seen, reply.phrases, False
        return self._conclude(call, earlier, instance, rules)

    def judge_model_call(self, step: ModelCall, weight: float, rules: Rules) -> Judgement | None:
        """Its prompt tells what came of the model call before it, so that one is judged now if it has not been."""
        instance, judgement = self._instance(step.agent, step.instance), None
        reply = instance.reply
        self.pauses.thinking += step.duration
        if reply is None or not reply.absorbs(step):
            instance.reply = Reply.of(step, reply)
            self.has_tokens |= instance.reply.prompt > 0
            if reply and (reply.unread or reply.is_open):
                if not reply.unread:
                    self._begin(instance, step.time, weight, rules)
                call = by_size.compare_reply(reply, instance.reply, instance.memory, rules)
                judgement = self._conclude(call, instance.judged_at, instance, rules) if call else None
            reply = instance.reply
        if step.said is not None:
            reply.take_words(step.said, instance.memory)
        return judgement

    def pass_control(self, step: Delegation | Return) -> None:
        is_call = isinstance(step, Return) or step.call
        if is_call:
            self.team = self.team or Team()
            caller = self._instance(step.agent, step.instance)
            started = -1 if isinstance(step, Return) else step.running
            caller.has_subagents, caller.running_subagents = True, max(caller.running_subagents + started, 0)
        for key in ((step.target, ""),) if is_call else ((step.target, ""), (step.agent, step.instance)):
            if instance := self.instances.get(key):
                instance.took_over = True
                if instance.reply:
                    instance.reply.is_open = False

    def has_just_rested(self) -> bool:
        return 0 < self.rested_at == self.calls - 1

    def suspects_loop(self) -> bool:
        return any(call.signs for instance in self.instances.values() for call in instance.recent[-SHORT:])

    def estimate_size(self) -> int:
        return sum(map(Instance.estimate_size, self.instances.values())) + (
            self.team.estimate_size() if self.team else 0
        )

    def _instance(self, agent: str, name: str) -> Instance:
        instance = self.instances.get((agent, name))
        if instance is None:
            self.forgotten += len(make_room(self.instances, REMEMBERED_INSTANCES, lambda each: each.judged_at))
            instance = self.instances[agent, name] = Instance(agent)
        return instance

    def _begin(self, instance: Instance, ended: float, weight: float, rules: Rules) -> None:
        if self.pauses.came_before(ended, weight, rules.poll_interval):
            self.rested_at = self.calls
        self.calls += 1
        if instance.took_over:
            instance.took_over, instance.worked_at = False, self.worked_at

    def _conclude(self, call: Comparison, earlier: int, instance: Instance, rules: Rules) -> Judgement:
        """`earlier` is the call that this one repeats in some way."""
        instance.judged_at = self.calls
        if rules.normal_errors and tools.is_normal(call, rules.normal_errors):
            call.take_as_answer()
        others_work = instance.worked_at < self.worked_at > self.calls - RECENT_CALLS
        if call.is_neutral or (not call.is_work and self._is_waiting(call, earlier, instance, others_work, rules)):
            call.is_neutral = True
            return Judgement(call, instance, False, call.is_work)
        stuck = instance.add(call, rules.stuck_score)
        if not call.is_work:
            return Judgement(call, instance, stuck, False, others_work)
        instance.worked_at = self.worked_at = self.calls
        # One new call in a long run of repeats is not yet a way out.
        progress = not stuck and (not instance.stale_calls or instance.work_in_a_row > 1)
        return Judgement(call, instance, stuck, progress, others_work)

    def _is_waiting(self, call: Comparison, earlier: int, instance: Instance, others_work: bool, rules: Rules) -> bool:
        if call.problem not in _MAY_BE_AWAITED:
            return False
        if rules.allow_tools and tools.is_listed(call.callee, rules.allow_tools):
            return True
        if call.work_between or call.kind == tools.WRITES or not earlier:
            return False
        if earlier <= self.rested_at:
            return True
        if not others_work or call.kind == tools.AGENT:
            return False
        # Live spans tell who called whom only when the subagent has ended, so the tool's name has to do.
        asks_after_subagents = instance.running_subagents > 0 or tools.concerns_agents(call.callee)
        return asks_after_subagents or (instance.has_subagents and self.worked_at > earlier)
