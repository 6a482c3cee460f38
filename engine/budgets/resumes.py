"""Resuming what has passed its budget starts that budget again."""

from engine.budgets.book import Book
from engine.budgets.days import day_of
from engine.budgets.sheet import CONVERSATION, NOTHING, SheetKey, plus
from engine.state.conversation import Conversation, Group, Subject


def key_of(subject: Subject, now: float) -> SheetKey | None:
    if isinstance(subject, Group):
        return subject.budget and (day_of(now), *subject.budget[1:])
    return 0, CONVERSATION, subject.id


def start_again(book: Book, subject: Subject, now: float) -> None:
    key = key_of(subject, now)
    if key is None or book.scopes is None or not book.scopes.covers(key):
        return
    sheet = book.sheet(key)
    if not isinstance(subject, Conversation):
        sheet.count, sheet.cleared = NOTHING, plus(sheet.cleared, sheet.count)
    elif tally := sheet.tally(subject.service, subject.other_services, subject.trace):
        sheet.clear(tally)
    book.save(sheet, now)
