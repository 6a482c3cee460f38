"""Rebuilds a run from its folder: the checkpoint, then the rest of the timeline. It writes nothing."""

from collections.abc import Callable
from pathlib import Path

from engine.core import Engine, OnFault
from loopsight.storage import checkpoint, timeline
from loopsight.storage.checkpoint import DamagedCheckpoint, Head
from loopsight.storage.replay import Replay
from loopsight.storage.timeline import DamagedLine, Header


def restore(
    folder: Path, on_fault: OnFault, steps_recorded: Callable[[str], int | None] = lambda _: None
) -> Replay | None:
    """None if the folder holds no run that can be read. Raises FormatError for a run of a later version.

    `steps_recorded` takes the run's session id. The engine has a trail of the steps after that many.
    """
    replay, unreadable, damaged = None, False, 0
    try:
        replay = Replay(*checkpoint.load(folder / checkpoint.NAME, on_fault))
        replay.trail_from = steps_recorded(replay.head.session_id)
    except FileNotFoundError:
        pass
    except DamagedCheckpoint:
        unreadable = True
    for record in timeline.read(folder, replay.head.position if replay else (0, 0)):
        if isinstance(record, DamagedLine):
            damaged += 1
            continue
        if replay is None and isinstance(record, Header):
            replay = Replay(Engine(record.configuration, on_fault), Head())
            replay.whole = record.part == 1
            # Without its start, the run counts its steps anew.
            replay.trail_from = steps_recorded(record.session_id) if replay.whole else None
        if replay:
            replay.add(record)
    if replay:
        replay.damaged_lines, replay.checkpoint_unreadable = damaged, unreadable
    return replay
