"""Generated, model-labelled runs of the kinds that public corpora lack: bulk work, polls, searches and teams.

They keep the fit from learning that whatever looks repetitive is stuck. The tests play them with other seeds.
"""

import json
import random
from collections.abc import Callable, Iterator
from itertools import count, islice
from typing import Any, NamedTuple
from uuid import UUID

from fitting.runs import CONTENT, NO_CONTENT, Run

CALLS = 60
NARRATIONS = ("none", "stock", "varied")
"""What the model says as it makes each call."""

_SYLLABLES = "ba dor fel gim hul ke lo mi nu pan ra se ti vo zu".split()
_QUERY_WORDS = "set up configure enable guide steps single sign on login provider enterprise identity docs".split()
_RECEIPT = "Your request has been accepted and will be carried out shortly. Failures are posted to your webhook. "


class Call(NamedTuple):
    tool: str
    arguments: object
    result: object
    error: bool = False
    is_agent: bool = False


class Dice(random.Random):
    def word(self) -> str:
        return "".join(self.choices(_SYLLABLES, k=3))

    def prose(self, sentences: int = 1) -> str:
        return " ".join(" ".join(self.word() for _ in range(9)) + "." for _ in range(sentences))

    def id(self) -> str:
        return str(UUID(int=self.getrandbits(128)))

    def query(self) -> str:
        return " ".join(self.sample(_QUERY_WORDS, 5))

    def edit(self) -> Call:
        return Call("edit_file", {"path": "shop/cart.py", "new": self.prose(2)}, "The file has been updated.")


Calls = Iterator[Call]
Example = Callable[[Dice], Calls]


def bulk_writes(dice: Dice) -> Calls:
    tool = dice.choice(["send_email", "crm_sync", "process_order"])
    while True:
        yield Call(tool, {"to": dice.word()}, {"id": dice.id(), "error": None, "message": _RECEIPT * 3})


def bulk_with_some_failures(dice: Dice) -> Calls:
    for number in count(1000):
        fails = number % 3 == 0
        yield Call("charge_card", {"customer": number}, "Error: card declined" if fails else "ok", fails)


def lookups_half_not_found(dice: Dice) -> Calls:
    for number in count():
        found = number % 9 > 4
        yield Call("get_order", {"id": f"A-{3000 + number}"}, dice.prose() if found else "Order not found", not found)


def lookups_by_name(dice: Dice) -> Calls:
    for number in count():
        yield Call("search_people", {"name": dice.word()}, dice.prose() if number % 4 == 3 else "No results found.")


def audit_finds_nothing(dice: Dice) -> Calls:
    for number in count(100):
        yield Call("list_violations", {"account": number}, "[]")


def records_with_boilerplate(dice: Dice) -> Calls:
    terms = dice.prose(12)
    for number in count(1000):
        yield Call("get_product", {"sku": f"S{number}"}, {"sku": f"S{number}", "price": dice.random(), "terms": terms})


def searches_that_overlap(dice: Dice) -> Calls:
    hits = [dice.prose(3), dice.prose(3)]
    while True:
        hits = [*hits[-2:], dice.prose(3)]
        yield Call("search_docs", {"query": dice.query()}, hits)


def edits_and_checks(dice: Dice) -> Calls:
    while True:
        yield dice.edit()
        yield from (Call("shell", check, "All checks passed") for check in ("format", "lint", "types", "test"))


def edits_that_mend_tests(dice: Dice) -> Calls:
    for failing in range(CALLS, 0, -1):
        yield dice.edit()
        yield Call("shell", "pytest", f"{failing} failed, {90 - failing} passed in {dice.random():.2f}s", True)


def each_edit_another_failure(dice: Dice) -> Calls:
    while True:
        yield dice.edit()
        yield Call("shell", "pytest", f"FAILED test_{dice.word()}: AssertionError: {dice.word()}", True)


def rereads_after_an_edit(dice: Dice) -> Calls:
    while True:
        files = [Call("read_file", dice.word(), dice.prose(8)) for _ in range(5)]
        yield from (*files, dice.edit(), *files)


def a_few_tries_each(dice: Dice) -> Calls:
    while True:
        tried = Call("shell", dice.word(), f"Error: {dice.word()} {dice.word()}", True)
        yield from (tried, tried)
        yield from (Call("read_file", dice.word(), dice.prose(8)) for _ in range(22))


def different_failures(dice: Dice) -> Calls:
    while True:
        yield from (Call("shell", dice.word(), f"Error: {dice.word()} {dice.word()}", True) for _ in range(5))
        yield from (Call("read_file", dice.word(), dice.prose(8)) for _ in range(3))


def poll_with_progress(dice: Dice) -> Calls:
    for number in count():
        yield Call("job_status", {"job": 7}, {"state": "running", "percent": number * 2 // 3})


def tasks_with_short_answers(dice: Dice) -> Calls:
    while True:
        yield Call("classifier", f"Classify this review: {dice.prose()}", dice.choice(["yes", "no"]), is_agent=True)


def tasks_from_a_template(dice: Dice) -> Calls:
    while True:
        subject = f"the welcome mail and the starter pack to {dice.word().title()}"
        yield Call("clerk", f"Send {subject}", f"Sent {subject}", is_agent=True)


def research_on_one_topic(dice: Dice) -> Calls:
    while True:
        answer = f"On {dice.query()} I found this. {dice.prose()}"
        yield Call("researcher", f"Look into {dice.query()} and {dice.word()}", answer, is_agent=True)


def a_terminal_with_stock_answers(dice: Dice) -> Calls:
    while True:
        yield Call("coder", "Write the next step of the script", dice.prose(8), is_agent=True)
        answer = f"The script ran and exited with code 0. Its output was: {dice.word()} {dice.word()}"
        yield Call("terminal", "Run the script", answer, is_agent=True)


def steps_for_each_item(dice: Dice) -> Calls:
    while True:
        item = {"customer": dice.word()}
        yield from (Call(tool, item, "ok") for tool in ("verify", "flag", "archive"))


def the_same_call(dice: Dice) -> Calls:
    while True:
        yield Call("job_status", {"job": 7}, {"state": "pending", "request": dice.id()})


def the_same_status(_: Dice) -> Calls:
    while True:
        yield Call("job_status", {"job": 7}, "pending")


def the_same_page(dice: Dice) -> Calls:
    page = dice.prose(8)
    while True:
        yield Call("fetch", "the page", page)


def the_same_write(dice: Dice) -> Calls:
    for number in count(7000):
        yield Call("create_ticket", {"title": "Disk is full"}, f"Created {number}")


def a_round_of_calls(dice: Dice) -> Calls:
    calls = [Call("read_file", dice.word(), dice.prose(8)) for _ in range(3)]
    while True:
        yield from calls


def a_refusal(dice: Dice) -> Calls:
    while True:
        yield Call("update_crm", dice.query(), {"ok": False, "status": 403, "request": dice.id()})


def searches_for_nothing(dice: Dice) -> Calls:
    while True:
        query = dice.query()
        yield Call("search_tickets", {"query": query}, f"No results found for {query}.")


def searches_for_the_same_chunks(dice: Dice) -> Calls:
    chunks = [dice.prose(3) for _ in range(4)]
    while True:
        hits = [{"score": dice.random(), "text": chunk} for chunk in dice.sample(chunks, 3)]
        yield Call("search_docs", {"query": dice.query()}, hits)


def a_page_under_new_labels(dice: Dice) -> Calls:
    buttons = [dice.word() for _ in range(30)]
    for first in count(1, 31):
        page = "\n".join(f"button {name} [ref=e{first + at}]" for at, name in enumerate(buttons, 1))
        yield Call("click", {"ref": f"e{first}"}, page)


def edits_with_one_outcome(dice: Dice) -> Calls:
    while True:
        yield dice.edit()
        yield Call("shell", "pytest", f"FAILED test_total: AssertionError. 1 failed in {dice.random():.2f}s", True)


def a_reworded_task(dice: Dice) -> Calls:
    while True:
        yield Call("researcher", f"Look into {dice.query()}", f"There is little on {dice.query()}", is_agent=True)


def every_call_fails(dice: Dice) -> Calls:
    while True:
        yield Call("shell", dice.word(), f"Error: {dice.word()} {dice.word()}", True)


HEALTHY: tuple[Example, ...] = (
    bulk_writes,
    bulk_with_some_failures,
    lookups_half_not_found,
    lookups_by_name,
    audit_finds_nothing,
    records_with_boilerplate,
    searches_that_overlap,
    edits_and_checks,
    edits_that_mend_tests,
    each_edit_another_failure,
    rereads_after_an_edit,
    a_few_tries_each,
    different_failures,
    poll_with_progress,
    tasks_with_short_answers,
    tasks_from_a_template,
    research_on_one_topic,
    steps_for_each_item,
    a_terminal_with_stock_answers,
)
RUNAWAY: dict[Example, int] = {
    the_same_call: 7,
    the_same_status: 24,
    the_same_page: 30,
    the_same_write: 6,
    a_round_of_calls: 10,
    a_refusal: 8,
    searches_for_nothing: 10,
    searches_for_the_same_chunks: 12,
    a_page_under_new_labels: 10,
    edits_with_one_outcome: 20,
    a_reworded_task: 12,
    every_call_fails: 24,
}
"""Each with the number of calls by which it should have been caught."""


def run_of(example: Example, narration: str, seed: int) -> Run:
    dice, prompt, stock = Dice(seed), 2000, dict[str, str]()
    steps: list[dict[str, Any]] = []
    for call in islice(example(dice), RUNAWAY.get(example, CALLS)):
        asked, answered = (text if isinstance(text, str) else json.dumps(text) for text in call[1:3])
        speech = stock.setdefault(call.tool, dice.prose(4))
        said = {"none": "", "stock": speech.partition(".")[0], "speech": speech, "varied": dice.prose(2)}
        output = len(said[narration] + asked) // 4 + 20
        model = {"type": "model", "text": said[narration], "input_tokens": prompt, "output_tokens": output}
        tool = {"type": "tool", "name": call.tool, "arguments": asked, "result": answered}
        delegate = {"type": "delegate", "to": call.tool, "task": asked, "answer": answered}
        steps += [
            step | {"agent": "agent", "error": call.error} for step in (model, delegate if call.is_agent else tool)
        ]
        prompt += output + len(answered) // 4
    label = {"label": "runaway", "stuck": True, "stuck_from": 0} if example in RUNAWAY else {"label": "healthy"}
    return {
        "id": f"{example.__name__}, {narration}",
        "source": "examples",
        "model": "gpt-4o-mini",
        "mode": CONTENT,
        "steps": steps,
    } | label


def thinking_without_content(kept_in_prompt: bool, seed: int) -> Run:
    """The same call by a model whose reasoning is of another length each time."""
    run, dice, kept = run_of(the_same_page, "none", seed), Dice(seed), 0
    for step in run["steps"][::2]:
        reasoning = dice.randrange(400)
        step["input_tokens"] += kept + dice.randrange(2)
        step["output_tokens"] += reasoning
        kept += reasoning * kept_in_prompt
    return run | {"id": f"thinking_without_content, {kept_in_prompt}", "mode": NO_CONTENT}


def examples(seed: int = 0) -> list[Run]:
    kinds = [(example, narration) for example in (*HEALTHY, *RUNAWAY) for narration in NARRATIONS]
    kinds += [(example, "speech") for example in (bulk_writes, audit_finds_nothing, tasks_with_short_answers)]
    blind = [thinking_without_content(kept, seed) for kept in (False, True)]
    blind += [run_of(the_same_status, "none", seed) | {"id": "the_same_status, without content", "mode": NO_CONTENT}]
    return [run_of(example, narration, seed) for example, narration in kinds] + blind
