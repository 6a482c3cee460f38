"""Finds the folder for a run, and what an earlier process left in it."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from exporters.atomic import set_aside
from loopsight.config.settings import Settings, UsageError
from loopsight.history.database import Database
from loopsight.history.recorder import steps_recorded
from loopsight.runtime.faults import Faults
from loopsight.storage import checkpoint, stops
from loopsight.storage.replay import Replay
from loopsight.storage.restore import restore
from loopsight.storage.run_folder import RunFolder
from loopsight.storage.versions import FormatError

_log = logging.getLogger(__name__)


def log_dir_of(settings: Settings) -> Path:
    return Path(settings.output.log_dir).expanduser()


def carries_on(settings: Settings, *, resumable: bool) -> bool:
    return resumable and not (settings.serving.fresh or settings.listening.disabled)


@contextmanager
def explaining_errors(settings: Settings) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = error.filename or settings.output.log_dir
        raise UsageError(f"cannot write to {where}: {error.strerror}. Choose another --log-dir") from None


def take_up(folder: RunFolder, database: Database, faults: Faults) -> tuple[RunFolder, Replay | None]:
    """The run in a folder that was claimed. If nothing of it can be read, a new folder that has only its stops."""
    try:
        restored = restore(folder.path, faults, partial(steps_recorded, database))
    except FormatError as error:
        raise UsageError(f"{error}, or start a new run with --fresh") from None
    if restored:
        if restored.checkpoint_unreadable:
            kept = set_aside(folder.path / checkpoint.NAME)
            _log.warning("The checkpoint cannot be read. It is kept as %s, and the timeline was replayed.", kept)
        if not restored.whole:
            _log.warning("The start of the timeline was rotated away, so earlier alerts and counts are missing.")
        _log.info("Carrying on with %s: %d conversations", folder.path.name, restored.engine.views.open_count)
    elif not folder.is_unused:
        _log.warning("The run in %s cannot be read, so it is left as it is and a new run begins.", folder.path)
        with closing(folder):
            new = RunFolder.create(folder.path.parents[1], resumable=True)
            stops.copy(folder.path, new.path)
        return new, None
    return folder, restored
