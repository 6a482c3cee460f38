"""Shows how much has been read, on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from time import monotonic

TERMINAL_SECONDS = 0.2
LOG_SECONDS = 10.0

OnProgress = Callable[[int, int], None]
"""Takes the bytes that were read, and all that there are, without those of pipes."""


@contextmanager
def progress_bar() -> Iterator[OnProgress]:
    """Silent for an input that is soon read. Where no one watches, it is a line now and then."""
    terminal = sys.stderr.isatty()
    pause, shown = TERMINAL_SECONDS if terminal else LOG_SECONDS, monotonic()
    with ExitStack() as stack:
        display = cache(lambda: stack.enter_context(_bar()) if terminal else _log)

        def show(done: int, total: int) -> None:
            nonlocal shown
            if monotonic() - shown > pause:
                shown = monotonic()
                display()(done, total)

        yield show


@contextmanager
def _bar() -> Iterator[OnProgress]:
    from rich import progress
    from rich.console import Console

    columns = (progress.BarColumn(), progress.TaskProgressColumn(), progress.DownloadColumn())
    console = Console(stderr=True)
    with progress.Progress(
        "Reading", *columns, progress.TimeRemainingColumn(), console=console, transient=True, auto_refresh=False
    ) as bar:
        task = bar.add_task("", total=None)

        def show(done: int, total: int) -> None:
            # Sessions are first put in order, which reads next to nothing and would make the estimate absurd.
            under_way = 0 < total <= 100 * done
            bar.update(task, completed=min(done, total or done), total=total if under_way else None, refresh=True)

        yield show


def _log(done: int, total: int) -> None:
    share = f" of {total >> 20:,} MB ({done / total:.0%})" if 0 < done <= total else " MB"
    print(f"Read {done >> 20:,}{share}", file=sys.stderr, flush=True)
