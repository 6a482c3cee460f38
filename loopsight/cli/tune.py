"""`tune`: what other settings would have made of the history."""

import argparse
import os
import sqlite3
import sys
from collections.abc import Iterator
from functools import partial
from math import inf
from pathlib import Path
from time import time

from msgspec import MsgspecError, Struct, json, structs

from engine.inputs import Configuration
from exporters.pages.formats import counted, moment, one_line_json
from exporters.text import dollars
from loopsight.cli.progress import progress_bar
from loopsight.cli.terminal import STYLES, Line, print_lines
from loopsight.config import configure
from loopsight.config.settings import Settings, UsageError
from loopsight.config.yaml_file import read_mapping
from loopsight.history.migrations import version_of
from loopsight.history.reading.times import parse_time
from loopsight.storage.run_folder import ROOT
from loopsight.storage.versions import FormatError
from loopsight.tune.arrivals import Selection
from loopsight.tune.comparison import Comparison, Difference, Standing, compare, incidents_in
from loopsight.tune.overlay import Changed, overlaid
from loopsight.tune.read_only import ReadOnly
from loopsight.tune.runs import latest_configuration
from loopsight.tune.suggest import Suggestion, suggest
from loopsight.tune.verdict import shift, verdict

if sys.version_info >= (3, 14):
    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError

MAX_SHOWN = 20
MAX_SUGGESTIONS = 20


class FalseAlarm(Struct, frozen=True):
    id: str
    conversation_id: str
    service: str
    fired: float
    suggestion: Suggestion | None
    """Only for the latest ones, since each may take a second."""


class Result(Struct, frozen=True):
    settings: list[Changed]
    comparison: Comparison
    dismissed: list[FalseAlarm]


def tune(arguments: argparse.Namespace, settings: Settings) -> int:
    selection = Selection(
        _time(arguments.since, "--since", -inf), _time(arguments.until, "--until", inf), arguments.service
    )
    if selection.since > selection.until:
        raise UsageError("--since is after --until")
    history = ReadOnly(Path(settings.output.log_dir).expanduser() / ROOT)
    try:
        _check(history)
        present = _present(history.path.parent)
        new, changes = overlaid(present, settings.configuration(), _names_given(arguments))
        size = history.path.stat().st_size
        with progress_bar() as show:
            comparison = compare(history, present, new, selection, lambda share: show(int(share * size), size))
        result = Result(changes, comparison, [] if changes else _false_alarms(history, present, selection))
    except FormatError as error:
        raise UsageError(f"{history.path}: {error}") from None
    except (sqlite3.OperationalError, OSError) as error:
        raise UsageError(f"{history.path} cannot be read: {getattr(error, 'strerror', None) or error}") from None
    except (sqlite3.DatabaseError, MsgspecError, ZstdError) as error:
        raise UsageError(f"{history.path} is damaged: {error}") from None
    if not (comparison.steps or comparison.incidents):
        raise UsageError(f"{history.path} holds no steps within --since, --until and --service")
    if arguments.json:
        whole = {"verdict": verdict(comparison), "settings": changes, **structs.asdict(comparison)}
        sys.stdout.buffer.write(json.format(json.encode(whole | {"dismissed": result.dismissed})) + b"\n")
    else:
        print_lines(_lines(result))
    return 0


def _time(text: str | None, flag: str, default: float) -> float:
    try:
        return default if text is None else parse_time(text, time())
    except ValueError as error:
        raise UsageError(f"{flag} {error}") from None


def _names_given(arguments: argparse.Namespace) -> set[str]:
    """A setting that is given its default value is a change too, if the service ran with another."""
    options, in_file = configure.options(), {}
    if config := arguments.config or os.environ.get("LOOPSIGHT_CONFIG"):
        if not Path(config).expanduser().is_file():
            raise UsageError(f"{config} is not a regular file, and `tune` has to read it twice")
        in_file = {key.replace("-", "_"): value for key, value in read_mapping(Path(config)).items()}
    return {
        name
        for name, option in options.items()
        if getattr(arguments, name, None) is not None
        or any(os.environ.get(prefix + name.upper(), "").strip() for prefix in configure.PREFIXES)
        or (name in in_file and (in_file[name] is not None or option.default is None))
    }


def _check(history: ReadOnly) -> None:
    def is_empty(connection: sqlite3.Connection) -> bool:
        query = "SELECT 1 FROM chunks UNION ALL SELECT 1 FROM incidents LIMIT 1"
        return not (version_of(connection) and connection.execute(query).fetchone())

    if not history.path.is_file():
        raise UsageError(f"there is no history at {history.path}. Give the --log-dir of `loopsight serve` or `sidecar`")
    if history.read_here(is_empty):
        raise UsageError(f"{history.path} is empty: the service has recorded no steps yet")


def _present(root: Path) -> Configuration:
    configuration = latest_configuration(root)
    if configuration is None:
        print("loopsight: no run's timeline tells the service's settings, so the defaults stand in", file=sys.stderr)
    return configuration or Configuration()


def _false_alarms(history: ReadOnly, present: Configuration, selection: Selection) -> list[FalseAlarm]:
    dismissed = [each for each in history.read_here(partial(incidents_in, selection=selection)) if each.dismissed]
    return [
        FalseAlarm(
            each.id, *each.subject, each.fired, suggest(history, each.id, present) if at < MAX_SUGGESTIONS else None
        )
        for at, each in enumerate(reversed(dismissed))
    ]


def _lines(result: Result) -> Iterator[Line]:
    comparison = result.comparison
    yield [(f"Replayed {counted(comparison.steps, 'step')}, with {counted(comparison.incidents, 'incident')}.", "bold")]
    for change in result.settings:
        where = f" for the {change.scope} {change.name}" if change.name else ""
        yield [(f"  {change.setting}{where}: {one_line_json(change.before)} -> {one_line_json(change.after)}", "")]
    if not result.settings:
        yield [("No setting differs from the service's. Try one, as in `loopsight tune --stuck-score 2`.", "")]
    for title, differences in (
        ("Would go", comparison.go),
        ("Would come", comparison.come),
        ("Would change", comparison.change),
        ("Would fire at another time", comparison.move),
    ):
        yield from _heading(title, len(differences))
        for difference in differences[:MAX_SHOWN]:
            yield from _difference(difference)
        if len(differences) > MAX_SHOWN:
            yield [(f"  and {len(differences) - MAX_SHOWN:,} more; --json lists them all", "dim")]
    yield from _heading("Dismissed as false alarms", len(result.dismissed))
    for alarm in result.dismissed[:MAX_SUGGESTIONS]:
        yield from _false_alarm(alarm)
    if len(result.dismissed) > MAX_SUGGESTIONS:
        yield [(f"  and {len(result.dismissed) - MAX_SUGGESTIONS:,} earlier ones, which --until reaches", "dim")]
    yield []
    if comparison.not_replayed:
        why = "steps are gone, or the service had other settings then"
        yield [(f"{counted(comparison.not_replayed, 'incident')} could not be replayed: {why}.", "yellow")]
    yield [(verdict(comparison), "bold")]


def _heading(title: str, count: int) -> Iterator[Line]:
    if count:
        yield []
        yield [(f"{title} ({count:,})", "bold")]


def _difference(difference: Difference) -> Iterator[Line]:
    standings = [each for each in (difference.before, difference.after) if each]
    mark = "dismissed" if difference.dismissed else "acknowledged" if difference.acknowledged else ""
    yield [
        (f"  {difference.id or 'new'}  ", "cyan"),
        (" -> ".join(dict.fromkeys(map(_standing, standings))), STYLES[standings[-1].severity]),
        (f"  [{mark}]" if mark else "", "green" if difference.dismissed else "bold red"),
        (f"  {moment(standings[0].fired)}  {difference.service} {difference.conversation_id}", "dim"),
    ]
    yield [(f"    {difference.failure_class}: {difference.summary}", "")]
    notes = [f"Would fire {shift(difference.later_seconds)}."] if difference.later_seconds else []
    if difference.wasted_tokens:
        spent = f"{difference.wasted_tokens:,} tokens, {dollars(difference.wasted_usd or None)}"
        notes.append(f"{'Spent' if difference.dismissed else 'Wasted'} {spent}.")
    if notes:
        yield [(f"    {' '.join(notes)}", "")]


def _standing(standing: Standing) -> str:
    return f"{standing.severity}, stopped" if standing.stopped else standing.severity


def _false_alarm(alarm: FalseAlarm) -> Iterator[Line]:
    yield [(f"  {alarm.id}  ", "cyan"), (f"{moment(alarm.fired)}  {alarm.service} {alarm.conversation_id}", "dim")]
    if suggestion := alarm.suggestion:
        yield [(f"    {suggestion.summary}", "")]
        if suggestion.config:
            yield [(f"    {suggestion.no_longer_caught}", "yellow")]
            # Not indented, so that it can be pasted.
            yield from ([(line, "green")] for line in ("", *suggestion.config.split("\n")))
