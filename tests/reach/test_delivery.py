"""The delivery queue by itself, and the choice of a proxy."""

import asyncio
import os
from itertools import islice
from unittest import mock

import pytest
from yarl import URL

from exporters.delivery import retry
from exporters.delivery.http import proxy_for
from exporters.delivery.queue import DeliveryQueue
from exporters.delivery.sender import Delivered, Rejected, Retryable, Sender
from tests.reach.rig import until
from tests.service import PATIENCE

pytestmark = pytest.mark.anyio


class Scripted(Sender):
    """Answers each attempt with what `answer` makes of the batch."""

    def __init__(self, answer=lambda batch: Delivered(), batch_size=1):
        self.answer, self.batch_size = answer, batch_size
        self.attempts = []
        self.closed = 0

    async def send(self, batch):
        self.attempts.append(batch)
        return self.answer(batch)

    async def close(self):
        self.closed += 1


def counts(queue):
    """Sent, failed, lost and waiting."""
    return tuple(queue.health().values())


@pytest.mark.parametrize(("when_full", "kept"), [("drop_oldest", [2, 3, 4]), ("drop_newest", [0, 1, 2])])
async def test_a_full_queue_counts_what_it_drops(when_full, kept):
    queue, sender = DeliveryQueue("q", 3, when_full=when_full), Scripted(batch_size=10)
    queue.extend(range(5))
    queue.start(sender)
    await queue.shutdown(PATIENCE)
    assert (sender.attempts, counts(queue)) == ([kept], (3, 0, 2, 0))


async def test_a_batch_is_retried_unchanged_and_before_any_other():
    queue, answers = DeliveryQueue("q", 2), [Retryable("down")] * 2

    def answer(batch):
        queue.extend("cd" if len(answers) == 2 else "")
        return answers.pop() if answers else Delivered()

    sender = Scripted(answer, batch_size=10)
    queue.extend("ab")
    queue.start(sender)
    await until(lambda: not queue.waiting)
    await queue.shutdown(PATIENCE)
    assert (sender.attempts, counts(queue)) == ([["a", "b"]] * 3 + [["c", "d"]], (4, 2, 0, 0))


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (lambda batch: Rejected("no"), (0, 1, 3, 0)),
        (lambda batch: Rejected("some", 1), (2, 1, 1, 0)),
        (lambda batch: Rejected("more than there were", 9), (0, 1, 3, 0)),
        (lambda batch: Retryable("down for too long"), (0, 1, 3, 0)),
        (lambda batch: 1 / 0, (0, 1, 3, 0)),
    ],
)
async def test_a_batch_that_is_given_up_is_counted_and_costs_no_other(answer, expected):
    queue, sender = DeliveryQueue("q", 9, give_up_after=0), Scripted(answer, batch_size=3)
    queue.extend("abc")
    queue.start(sender)
    await until(lambda: not queue.waiting)
    assert counts(queue) == expected
    sender.answer = lambda batch: Delivered()
    queue.extend("d")
    await queue.shutdown(PATIENCE)
    assert queue.counts.sent == expected[0] + 1


async def test_a_fault_in_choosing_a_batch_costs_only_what_was_waiting():
    queue, sender = DeliveryQueue("q", 9), Scripted()
    queue.start(sender)
    with mock.patch.object(sender, "choose", side_effect=KeyError):
        queue.extend("ab")
        await until(lambda: not queue.waiting)
    queue.extend("c")
    await queue.shutdown(PATIENCE)
    assert counts(queue) == (1, 0, 2, 0)


async def test_items_that_keep_failing_hold_up_no_other_when_order_does_not_matter():
    queue = DeliveryQueue("q", 9, concurrency=2)
    queue.extend(["bad"] * 5 + ["good"])
    queue.start(Scripted(lambda batch: Retryable("bad") if batch == ["bad"] else Delivered()))
    await until(lambda: queue.counts.sent)
    await queue.shutdown(PATIENCE)
    assert (queue.counts.sent, queue.counts.lost) == (1, 5)


async def test_a_newer_item_takes_the_place_of_one_that_waits_for_its_retry():
    queue = DeliveryQueue("q", 9, concurrency=2)
    sender = Scripted(lambda batch: Delivered() if batch == ["new"] else queue.put("key", "new") or Retryable("down"))
    queue.put("key", "old")
    queue.start(sender)
    await until(lambda: not queue.waiting)
    await queue.shutdown(PATIENCE)
    assert (sender.attempts, counts(queue)) == ([["old"], ["new"]], (1, 1, 0, 0))


@pytest.mark.parametrize(("stored", "expected"), [(False, (0, 2, 2, 0)), (True, (0, 2, 0, 2))])
async def test_shutdown_cuts_a_wait_short_for_one_more_attempt(monkeypatch, stored, expected):
    monkeypatch.setattr(retry, "FIRST_BACKOFF", 3600)
    queue, sender = DeliveryQueue("q", 9, stored=stored), Scripted(lambda batch: Retryable("down"))
    queue.extend("ab")
    queue.start(sender)
    await until(lambda: sender.attempts)
    for _ in range(2):
        await asyncio.wait_for(queue.shutdown(3600), PATIENCE)
    assert (counts(queue), sender.closed) == (expected, 1)


def test_waits_double_up_to_a_cap_and_differ(monkeypatch):
    monkeypatch.undo()
    waits = list(islice(retry.backoffs(), 8))
    for wait, most in zip(waits, (0.5, 1, 2, 4, 8, 15, 15, 15), strict=True):
        assert 0.8 * most <= wait <= most
    assert len(set(waits)) == 8


@pytest.mark.parametrize(
    ("url", "proxy"),
    [
        ("http://a.test/", "http://plain.test:3128"),
        ("https://a.test/", "http://secure.test:3128"),
        ("http://192.0.2.200/", "http://plain.test:3128"),
        ("http://192.0.2.7:4318/", None),
        ("https://a.inside.test/", None),
        ("http://localhost:1/", None),
        ("http://127.0.0.2/", None),
        ("http://[::1]/", None),
    ],
)
def test_the_standard_variables_choose_the_proxy(url, proxy):
    variables = {"HTTP_PROXY": "plain.test:3128", "https_proxy": "http://secure.test:3128"}
    with mock.patch.dict(os.environ, variables | {"NO_PROXY": ".inside.test, 192.0.2.0/25"}, clear=True):
        assert proxy_for(URL(url)) == proxy
