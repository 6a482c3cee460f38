"""Brings into the history what no recorder saw: the past of a run of format 1, and the last moments before a crash."""

import logging
import sqlite3
from collections import defaultdict
from contextlib import closing
from functools import partial
from pathlib import Path

from loopsight.history import blocks
from loopsight.history.chunks import Packer
from loopsight.history.conversation_rows import PackedTrail
from loopsight.history.database import Database, Unavailable
from loopsight.history.recorder import STEPS_PER_BATCH, Recorder, steps_recorded
from loopsight.history.retention import Retention
from loopsight.runtime.faults import Faults
from loopsight.storage import checkpoint
from loopsight.storage.disk import DiskHealth
from loopsight.storage.past import Past, Totals
from loopsight.storage.restore import restore

_ADDED = ("steps", "llm_calls", "input_tokens", "output_tokens", "tokens", "usd", "unpriced_tokens")
_TOTALS = f"""
    INSERT INTO conversations
        (id, service, dimensions, trace, began, last_step, arrived, tool_calls, {", ".join(_ADDED)})
    VALUES (?, ?, '{{}}', ?, ?, ?, ?, 0, {", ".join("?" * len(_ADDED))})
    ON CONFLICT (id, service) DO UPDATE SET began = min(began, excluded.began),
        {", ".join(f"{name} = {name} + excluded.{name}" for name in _ADDED)}
    RETURNING number, steps"""

_log = logging.getLogger(__name__)


def record_past(database: Database, folder: Path, session_id: str, faults: Faults) -> None:
    """If the history has nothing of the run, all that came before its checkpoint, in one transaction and so once."""
    if not (folder / checkpoint.NAME).exists() or steps_recorded(database, session_id) != 0:
        return
    if not (past := Past(folder, faults)).steps:
        return
    _log.info("Bringing %s into the history. That is done once.", folder.name)
    store = partial(_store_past, past=past, session_id=session_id)
    try:
        database.run(partial(database.write_here, store)).result()
    except Unavailable as error:
        _log.warning("The history will lack the earlier steps of this run: %s", error.strerror)


def record_rest(folder: Path, retention: Retention, health: DiskHealth, faults: Faults) -> None:
    """Of a run whose process was killed, and which no other will carry on with. Raises FormatError."""
    # A database of its own, since the run counts as going on until that is closed.
    with closing(Database(folder.parent, health)) as database:
        if restored := restore(folder, faults, partial(steps_recorded, database)):
            session_id = restored.head.session_id
            if not restored.checkpoint_unreadable:
                record_past(database, folder, session_id, faults)
            restored.finish()
            Recorder(database, restored.engine, session_id, retention, faults).flush(restored.head.now, whole=True)


def _store_past(connection: sqlite3.Connection, past: Past, session_id: str) -> None:
    packer = Packer()
    for trail, now in past.trails(STEPS_PER_BATCH):
        PackedTrail(trail, packer).store(connection, now)
    labels: set[tuple[int, str, str]] = set()
    new_ids: defaultdict[int, list[str]] = defaultdict(list)
    for totals in past.totals_without_steps():
        number, is_new = _add_totals(connection, totals)
        labels.add((number >> blocks.BITS, "", totals.conversation.service))
        if is_new:
            new_ids[number >> blocks.BITS].append(totals.conversation.id)
    blocks.extend(connection, labels, new_ids, {})
    row = session_id, past.steps, past.ended
    connection.execute("REPLACE INTO runs (session_id, steps, written) VALUES (?, ?, ?)", row)


def _add_totals(connection: sqlite3.Connection, totals: Totals) -> tuple[int, bool]:
    """Returns the conversation's number, and whether it is new."""
    whose, usage = totals.conversation, totals.usage
    amounts = usage.llm_calls, usage.input_tokens, usage.output_tokens, usage.tokens, usage.usd, usage.unpriced_tokens
    row = whose.id, whose.service, whose.trace, whose.began, whose.time, whose.heard, totals.steps, *amounts
    [(number, steps)] = connection.execute(_TOTALS, row)
    # The steps that are gone were its first. The others move up in two goes, or they would collide on the way.
    for moved in ("-first_step - :gone", "-first_step"):
        update = f"UPDATE chunks SET first_step = {moved} WHERE conversation = :number"
        connection.execute(update, {"gone": totals.steps, "number": number})
    return number, steps == totals.steps
