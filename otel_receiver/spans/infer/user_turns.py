"""Tells a run that a person began from one that a program began, or whose prompt it passed on."""

from collections.abc import Iterable
from math import inf

from msgspec import Struct

from engine.steps import UserTurn
from otel_receiver.dialects.model import MODEL, WRAPPER
from otel_receiver.spans.infer import waits
from otel_receiver.spans.infer.context import Context
from otel_receiver.spans.infer.conversations import HUMAN_PAUSE_SECONDS, Exchange, Run
from otel_receiver.spans.phrases import Echo, echo
from otel_receiver.spans.records import Prompt, SpanRecord

SURE_PAUSE_SECONDS = 5.0
"""So long that runs which are still on their way cannot fill it."""
UNSEEN_PROMPT_PAUSE_SECONDS = 10.0
"""Where a pause is all the evidence, it must be longer than a program takes to start again."""

_WHOLE_ANSWER = 0.75
_MOST_OF_ANSWER = 0.5
_FEW_OWN_WORDS = 0.5
_NO_OWN_WORDS = 0.1


class UserTurns(Struct, gc=False):
    _context: Context
    _exchange: Exchange
    _prompt_start: float = inf
    _prompt_from_model: bool = False
    _answer_end: float = -inf
    _opener_start: float = inf
    _decided: bool = False
    _in_doubt: bool | None = None
    """Worked out once for each batch, since nothing changes it while the batch's spans are taken up."""

    def add(self, spans: Iterable[SpanRecord]) -> None:
        exchange, self._in_doubt = self._exchange, None
        for span in spans:
            if span.prompt is not None and span.start < self._prompt_start and not self._decided:
                self._take_prompt(span, span.prompt)
            if span.answer is not None and span.end >= self._answer_end:
                self._answer_end, exchange.answer = span.end, span.answer
            if span.agent and span.start < self._opener_start:
                self._opener_start, exchange.opener = span.start, span.agent
            if span.is_turn or (not span.parent and span.role == WRAPPER and span.dialect):
                exchange.is_whole = True
            if span.prompt is not None or span.said is not None or (span.content and span.content.result):
                exchange.has_text = True

    def is_in_doubt(self) -> bool:
        """Whether the run may yet prove to be a person's next turn, although it came with no clear pause."""
        if self._in_doubt is None:
            history = self._context.history
            earlier = history.earlier() if not self._decided and history.has_other_runs() else []
            has_prompts = any(other.exchange.prompt.digest for other in earlier)
            self._in_doubt = has_prompts and history.pause_after(earlier) < SURE_PAUSE_SECONDS
        return self._in_doubt

    def may_lack_prompt(self) -> bool:
        """Whether it is an undecided run of a conversation that shows no text."""
        return not (self._decided or self._exchange.has_text) and self._context.history.has_other_runs()

    def decide_after_pause(self, span: SpanRecord) -> None:
        history = self._context.history
        if self._decided or not history.has_other_runs():
            return
        if history.pause_after(history.earlier()) >= SURE_PAUSE_SECONDS:
            self.decide(span)

    def decide(self, span: SpanRecord) -> None:
        """Emit the user's turn if it was one. This happens once, for a run that has a conversation."""
        exchange, history = self._exchange, self._context.history
        prompt = exchange.prompt
        if self._decided or not history.conversation or not (prompt.digest or self.may_lack_prompt()):
            return
        run, earlier = history.run, history.earlier()
        pause = history.pause_after(earlier)
        # With no prompt, the spans that are still to come may change the answer.
        if not prompt.digest and not (pause >= UNSEEN_PROMPT_PAUSE_SECONDS and _follows_as_in_a_chat(run, earlier[0])):
            return
        self._decided = True
        if prompt.digest and earlier and _was_passed_on(run, earlier, pause):
            return
        is_new = all(prompt.digest != other.exchange.prompt.digest for other in earlier)
        exchange.by_person = is_new or not _goes_to_other_agent(run, earlier[0])
        turn = UserTurn(run.outline.start, span.service, history.conversation, "", span.trace, span.id, prompt.digest)
        self._context.emit(turn)

    def _take_prompt(self, span: SpanRecord, prompt: Prompt) -> None:
        """A model call's prompt is as good as that of the run around it, and comes sooner."""
        from_model = span.role == MODEL
        if from_model or not (self._prompt_from_model and self._exchange.prompt.digest):
            self._exchange.prompt, self._prompt_start, self._prompt_from_model = prompt, span.start, from_model
            if prompt.digest:
                self._context.shared.scheduler.wait(waits.FOR_EARLIER_PROMPT, self.decide, span, span.start)


def _was_passed_on(run: Run, earlier: list[Run], pause: float) -> bool:
    prompt, previous = run.exchange.prompt, earlier[0]
    to_other_agent = _goes_to_other_agent(run, previous)
    found = echo(prompt.phrases, previous.exchange.answer, [other.exchange.prompt.phrases for other in earlier])
    if found and _is_made_of_answer(found, pause, to_other_agent=to_other_agent):
        return True
    if pause >= HUMAN_PAUSE_SECONDS:
        return False
    return to_other_agent or any(prompt.shape == other.exchange.prompt.shape for other in earlier)


def _is_made_of_answer(found: Echo, pause: float, *, to_other_agent: bool) -> bool:
    """A person takes up a few of the answer's words, adds their own, and needs time for it."""
    if found.of_answer >= _WHOLE_ANSWER:
        return found.own_words <= _FEW_OWN_WORDS or pause < HUMAN_PAUSE_SECONDS or to_other_agent
    if found.own_words > _NO_OWN_WORDS:
        return False
    return found.of_answer >= _MOST_OF_ANSWER or pause < SURE_PAUSE_SECONDS or to_other_agent


def _follows_as_in_a_chat(run: Run, previous: Run) -> bool:
    """Where text is captured, a missing prompt is evidence too. A lone model call or tool is no exchange."""
    before, answered = previous.exchange, previous.outline.last
    opener = run.exchange.opener
    return before.is_whole and not before.has_text and opener in (before.opener, answered and answered.agent)


def _goes_to_other_agent(run: Run, previous: Run) -> bool:
    """A person goes on with the agent that they began with, or with the one that answered."""
    first, began, answered = run.outline.first, previous.outline.first, previous.outline.last
    return bool(first and began and answered and first.agent not in (began.agent, answered.agent))
