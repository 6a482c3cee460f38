"""`analyze`: the same detection over recorded telemetry, in event time."""

import asyncio
import sys
from collections.abc import Sequence
from pathlib import Path
from secrets import token_bytes

from msgspec import json, to_builtins

from exporters.reports import write_page
from exporters.summary import summarize
from exporters.text import printable
from loopsight.cli.terminal import print_summary, progress_bar
from loopsight.config.settings import Settings, UsageError
from loopsight.runtime.analysis import Analysis
from loopsight.runtime.faults import Faults
from loopsight.runtime.prices import Pricer
from otel_receiver.files.read import read_files
from otel_receiver.files.records import InputError
from otel_receiver.receiver import Receiver

MAX_SKIPS_SHOWN = 50


def analyze(paths: Sequence[str], settings: Settings, *, as_json: bool, html: Path | None) -> int:
    faults = Faults()
    analysis = Analysis(settings.configuration(), Pricer(settings.tables.prices), faults)
    receiver = Receiver(analysis.consume, settings.tables.attributes, token_bytes(), live=False)
    skipped = 0

    def on_skip(message: str) -> None:
        nonlocal skipped
        skipped += 1
        if skipped <= MAX_SKIPS_SHOWN:
            print(f"loopsight: skipped {printable(message)}", file=sys.stderr)

    try:
        with progress_bar() as on_progress:
            read_files(paths, receiver, analysis.read_timeline_line, on_skip, on_progress)
    except InputError as error:
        raise UsageError(str(error)) from None
    if skipped > MAX_SKIPS_SHOWN:
        print(f"loopsight: skipped {skipped - MAX_SKIPS_SHOWN:,} more", file=sys.stderr)
    replay = analysis.replay
    replay.finish()
    summary = asyncio.run(summarize(replay.engine.views, replay.head.now, "analyze"))
    summary.coverage = to_builtins(receiver.coverage.report())
    summary.health = receiver.health() | {"lines_skipped": skipped, "faults": faults.by_part.total()}
    if as_json:
        sys.stdout.buffer.write(json.format(json.encode(summary)) + b"\n")
    if not summary.steps:
        spans, logs = summary.health["spans_received"], summary.health["logs_received"]
        raise UsageError(
            f"no agent spans or events among {spans:,} spans and {logs:,} log records, so nothing was judged. "
            "Instrument the agent framework, or name your own attributes in a config file's `attributes:` section"
        )
    if html:
        try:
            write_page(html, summary, title=settings.reporting.report_title, trace_url=settings.reporting.trace_url)
        except OSError as error:
            raise UsageError(f"cannot write {html}: {error.strerror}") from None
    if not as_json:
        print_summary(summary, trial=True)
    return int(bool(summary.alerts))
