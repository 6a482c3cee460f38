"""A run: the engine together with the folder that lets it survive the process."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from secrets import token_hex
from time import time
from typing import Any

from msgspec import structs

from engine.core import Engine
from engine.inputs import Configure
from engine.steps import Step
from exporters.atomic import set_aside
from exporters.live_logs import LiveLogs
from exporters.reports import write_reports
from exporters.summary_types import Summary
from exporters.triage import Triage
from loopsight.config.settings import Settings, UsageError
from loopsight.history.database import Database, Unavailable
from loopsight.history.recorder import Recorder, Retention, steps_recorded
from loopsight.history.triage_rows import load_triage
from loopsight.runtime.faults import Faults
from loopsight.runtime.pipeline import Pipeline
from loopsight.runtime.prices import Pricer
from loopsight.storage import checkpoint
from loopsight.storage.disk import DiskHealth, LineFile
from loopsight.storage.intake_journal import MAX_JOURNAL_BYTES, IntakeJournal
from loopsight.storage.replay import Replay
from loopsight.storage.restore import restore
from loopsight.storage.run_folder import RunFolder, make_root
from loopsight.storage.timeline import Header, Timeline
from loopsight.storage.versions import FORMAT_VERSION, FormatError

CHECKPOINT_SECONDS = 60.0
RETRY_SECONDS = 5.0
CHECKPOINT_BYTES = 32 << 20
"""Bounds the timeline that a restart replays."""
ALERT_LOG_SHARE = 32
"""alerts.log, and the one before it, may each take this fraction of the disk cap."""
JOURNAL_SHARE = 8
TIMELINE_SHARE = 4
"""The history has the rest."""

_log = logging.getLogger(__name__)


class Run:
    def __init__(self, settings: Settings, pricer: Pricer, faults: Faults, *, resumable: bool) -> None:
        self.disk = DiskHealth()
        self.session_id = token_hex(8)
        self.folder: RunFolder | None = None
        self.journal: IntakeJournal | None = None
        self.database: Database | None = None
        self._history_bytes = 0
        self._restored_entries = 0, 0
        self.watched: dict[str, tuple[int, int]] = {}
        self.earlier_coverage: list[dict[str, Any]] = []
        self._settings = settings
        self._timeline: Timeline | None = None
        self._alert_log: LineFile | None = None
        self._configuration = settings.configuration()
        self._engine = Engine(self._configuration, faults)
        self._cap = settings.output.max_disk_mb << 20
        if not settings.listening.disabled:
            try:
                self._open(faults, resumable)
            except OSError as error:
                where = error.filename or settings.output.log_dir
                raise UsageError(f"cannot write to {where}: {error.strerror}. Choose another --log-dir") from None
        self.views = self._engine.views
        retention = Retention(settings.history.keep_days, self._history_bytes)
        self.recorder = self.database and Recorder(self.database, self._engine, self.session_id, retention, faults)
        self.pipeline = Pipeline(self._engine, self._configuration, self._timeline, pricer, faults, self.recorder)
        self.pipeline.last_entry, self.pipeline.processed_entry = self._restored_entries
        self.triage = Triage()
        with suppress(Unavailable):
            if self.database:
                self.triage = self.database.read_here(partial(load_triage, session_id=self.session_id, now=time()))
        self.logs = LiveLogs(self.views, self.session_id, self._note, self._log_alert)
        self._saved_at, self._saved_bytes, self._checkpoint_size = 0.0, 0, 0
        self._synced_bytes = self._saved_errors = 0
        self._reporting = asyncio.Lock()

    @property
    def recorded(self) -> int:
        """Grows whenever anything happens."""
        return self._timeline.written if self._timeline else 0

    def health(self) -> dict[str, int]:
        removed = self._timeline.parts_removed if self._timeline else 0
        health = {"disk_errors": self.disk.errors, "timeline_parts_removed": removed}
        return health | self.journal.health() if self.journal else health

    async def sync(self) -> None:
        """Bounds what a power loss can take."""
        if self.journal:
            await self.journal.sync()
        if self._timeline and self._alert_log:
            self._timeline.file.retry()
            self._alert_log.retry()
        if self._timeline and self._timeline.written != self._synced_bytes:
            self._synced_bytes = self._timeline.written
            try:
                await asyncio.to_thread(self._timeline.file.sync)
                self.disk.worked("the timeline to disk")
            except OSError as error:
                self.disk.failed("the timeline to disk", error)

    def checkpoint_is_due(self) -> bool:
        # Until one is written, what a full disk kept out of the timeline is only in memory.
        if self.disk.errors != self._saved_errors and time() - self._saved_at > RETRY_SECONDS:
            return True
        written = self.recorded - self._saved_bytes
        # It must come before rotation removes the part that the last one points into.
        enough = min(max(CHECKPOINT_BYTES, 4 * self._checkpoint_size), self._cap // TIMELINE_SHARE // 2)
        return written > enough or (written > 0 and time() - self._saved_at > CHECKPOINT_SECONDS)

    async def checkpoint(self, watched: dict[str, tuple[int, int]], coverage: list[dict[str, Any]]) -> None:
        if not (self.folder and self._timeline and self.recorder):
            return
        self._saved_at, self._saved_bytes, self._saved_errors = time(), self._timeline.written, self.disk.errors
        configuration, position = self.pipeline.configuration, self._timeline.position
        head = checkpoint.Head(
            FORMAT_VERSION,
            self.session_id,
            configuration,
            position,
            self._saved_at,
            watched,
            coverage,
            self._timeline.header.reporting,
            self.pipeline.last_entry,
            self.pipeline.processed_entry,
        )
        # A restart replays only what comes after the checkpoint, so the history must have all before it.
        self.recorder.flush(self._saved_at)
        try:
            self._checkpoint_size = await checkpoint.save(self.folder.path, self._engine, head, self.recorder.written)
            self.disk.worked(checkpoint.NAME)
        except OSError as error:
            self.disk.failed(checkpoint.NAME, error)

    def finish(self, waiting_steps: Sequence[Step]) -> None:
        """A run that will be carried on gets its waiting steps back then, so they are not yet history."""
        if self.recorder and self.journal:
            self.recorder.flush(time(), whole=True)
        self.pipeline.finish(waiting_steps)
        if self.recorder and not self.journal:
            self.recorder.flush(time(), whole=True)

    async def write_reports(self, summary: Summary) -> bool:
        if not self.folder or self._settings.output.no_report:
            return False
        reporting = self._settings.reporting
        try:
            async with self._reporting:
                await asyncio.to_thread(
                    write_reports,
                    self.folder.path,
                    summary,
                    title=reporting.report_title,
                    trace_url=reporting.trace_url,
                )
        except OSError as error:
            self.disk.failed("the reports", error)
            return False
        self.disk.worked("the reports")
        return True

    def close(self) -> None:
        if self.journal:
            self.journal.close()
        if self.database:
            self.database.close()
        if self.folder and self._timeline and self._alert_log:
            self._timeline.file.close()
            self._alert_log.close()
            self.folder.release()

    def _note(self, now: float, level: str, event: str, data: object) -> None:
        if self._timeline:
            self._timeline.note(now, level, event, data)

    def _log_alert(self, line: str) -> None:
        if log := self._alert_log:
            if log.size > self._cap // ALERT_LOG_SHARE:
                log.rotate(log.path.with_suffix(".log.1"))
            log.append(f"{line}\n".encode(errors="replace"))

    def _open(self, faults: Faults, resumable: bool) -> None:
        log_dir = Path(self._settings.output.log_dir).expanduser()
        try:
            self.database = database = Database(make_root(log_dir), self.disk)
        except FormatError as error:
            raise UsageError(f"{error}. Move that file away, or choose another --log-dir") from None
        folder = RunFolder.take_up(log_dir) if resumable and not self._settings.serving.fresh else None
        try:
            restored = folder and restore(folder.path, faults, partial(steps_recorded, database))
        except FormatError as error:
            raise UsageError(f"{error}, or start a new run with --fresh") from None
        if folder and restored:
            self._carry_on(restored, folder.path)
        elif folder:
            _log.warning("Nothing in %s can be read, so it is left as it is and a new run begins.", folder.path)
            folder.release()
            folder = None
        self.folder = folder = folder or RunFolder.create(log_dir, resumable=resumable)
        header = Header(
            FORMAT_VERSION,
            self.session_id,
            "oma_sidecar",
            [],
            0,
            self._configuration,
            structs.asdict(self._settings.reporting),
        )
        journal_cap = min(MAX_JOURNAL_BYTES, self._cap // JOURNAL_SHARE) if resumable else 0
        self.journal = IntakeJournal(folder.path, journal_cap, self.disk) if resumable else None
        timeline_cap = self._cap // TIMELINE_SHARE
        self._history_bytes = self._cap - timeline_cap - journal_cap - 2 * self._cap // ALERT_LOG_SHARE
        self._timeline = Timeline(folder.path, header, timeline_cap, self.disk, time())
        self._alert_log = LineFile(folder.path / "alerts.log", self.disk)
        try:
            folder.publish(self._settings.output.keep_runs)
        except OSError as error:
            self.disk.failed("latest", error)

    def _carry_on(self, restored: Replay, folder: Path) -> None:
        head = restored.head
        if restored.checkpoint_unreadable:
            kept = set_aside(folder / checkpoint.NAME)
            _log.warning("The checkpoint cannot be read. It is kept as %s, and the timeline was replayed.", kept)
        if not restored.whole:
            _log.warning("The start of the timeline was rotated away, so earlier incidents and stops are missing.")
        self._engine, self.session_id = restored.engine, head.session_id
        self._restored_entries = head.last_entry, max(head.last_entry, head.processed_entry)
        self.watched, self.earlier_coverage = head.watched, head.coverage
        self._configuration = self._configuration.with_changes_of(head.configuration)
        self._engine.apply(Configure(time(), self._configuration))
        _log.info("Carrying on with %s: %d conversations", folder.name, self._engine.views.open_count)
