"""Tells a run that a person began from one whose prompt a program passed on."""

from collections.abc import Iterable
from math import inf

from msgspec import Struct

from engine.steps import UserTurn
from otel_receiver.dialects.model import MODEL
from otel_receiver.spans.infer import waits
from otel_receiver.spans.infer.context import Context
from otel_receiver.spans.infer.conversations import Exchange, Run
from otel_receiver.spans.phrases import echoes
from otel_receiver.spans.records import Prompt, SpanRecord

SURE_PAUSE_SECONDS = 5.0
"""So long that runs which are still on their way cannot fill it."""


class UserTurns(Struct, gc=False):
    _context: Context
    _exchange: Exchange
    _prompt_start: float = inf
    _prompt_from_model: bool = False
    _answer_end: float = -inf
    _decided: bool = False

    def add(self, spans: Iterable[SpanRecord]) -> None:
        for span in spans:
            if span.prompt is not None and span.start < self._prompt_start and not self._decided:
                self._take_prompt(span, span.prompt)
            if span.answer is not None and span.end >= self._answer_end:
                self._answer_end, self._exchange.answer = span.end, span.answer

    def is_in_doubt(self) -> bool:
        """Whether the run may yet prove to be a person's next turn, although it came with no clear pause."""
        history = self._context.history
        if self._decided or not history.has_other_runs():
            return False
        earlier = history.earlier()
        has_prompts = any(other.exchange.prompt.digest for other in earlier)
        return has_prompts and not history.run.paused_after(earlier[0], SURE_PAUSE_SECONDS)

    def decide_after_pause(self, span: SpanRecord) -> None:
        history = self._context.history
        earlier = history.earlier() if self._exchange.prompt.digest else []
        if earlier and history.run.paused_after(earlier[0], SURE_PAUSE_SECONDS):
            self.decide(span)

    def decide(self, span: SpanRecord) -> None:
        """Emit the user's turn if it was one. This happens once, for a run that has a prompt and a conversation."""
        prompt, history = self._exchange.prompt, self._context.history
        if self._decided or not prompt.digest or not history.conversation:
            return
        self._decided = True
        earlier = history.earlier()
        if earlier and _was_passed_on(history.run, earlier):
            return
        self._exchange.by_person = all(prompt.digest != other.exchange.prompt.digest for other in earlier)
        start = history.run.outline.start
        turn = UserTurn(start, span.service, history.conversation, "", span.trace, span.id, prompt.digest)
        self._context.shared.emit(turn)

    def _take_prompt(self, span: SpanRecord, prompt: Prompt) -> None:
        """A model call's prompt is as good as that of the run around it, and comes sooner."""
        from_model = span.role == MODEL
        if from_model or not (self._prompt_from_model and self._exchange.prompt.digest):
            self._exchange.prompt, self._prompt_start, self._prompt_from_model = prompt, span.start, from_model
            if prompt.digest:
                self._context.shared.scheduler.wait(waits.FOR_EARLIER_PROMPT, self.decide, span, span.start)


def _was_passed_on(run: Run, earlier: list[Run]) -> bool:
    prompt, previous = run.exchange.prompt, earlier[0]
    if echoes(prompt.phrases, previous.exchange.answer):
        return True
    if run.paused_after(previous):
        return False
    return any(prompt.shape == other.exchange.prompt.shape for other in earlier) or _goes_to_other_agent(run, previous)


def _goes_to_other_agent(run: Run, previous: Run) -> bool:
    """A person goes on with the agent that they began with, or with the one that answered."""
    first, began, answered = run.outline.first, previous.outline.first, previous.outline.last
    return bool(first and began and answered and first.agent not in (began.agent, answered.agent))
