"""Messages and progress go to standard error; results go to standard output."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from rich import progress
from rich.console import Console
from rich.table import Table

from ..stages.engine.durations import duration

IN_KEYS = False

T = TypeVar("T")

_SECONDS_BETWEEN_LINES = 30

# Users' names may look like Rich's markup, and must stay as they are.
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        err.print(record.getMessage(), style="yellow" if record.levelno > logging.INFO else None)


def show_logs() -> None:
    logger = logging.getLogger("rcnn")
    logger.handlers = [_Handler()]
    logger.setLevel(logging.INFO)


def complain(message: object) -> None:
    err.print(f"Error: {message}", style="red")


def track(items: Iterable[T], total: int, label: str) -> Iterator[T]:
    """A bar on a terminal. In a log, as under DVC or a scheduler, a line now and then."""
    if err.is_terminal:
        columns = (
            *(progress.TextColumn(label), progress.BarColumn(), progress.MofNCompleteColumn()),
            *(progress.TimeElapsedColumn(), progress.TimeRemainingColumn()),
        )
        with progress.Progress(*columns, console=err, transient=True, refresh_per_second=2) as bar:
            yield from bar.track(items, total)
        return
    started = said = 0.0
    for done, item in enumerate(items, start=1):
        yield item
        now = time.monotonic()
        if done == 1:  # It also waits for loading and compiling, and says nothing of the rate.
            started = said = now
        elif now - said > _SECONDS_BETWEEN_LINES:
            left = duration((now - started) / (done - 1) * (total - done))
            err.print(f"{label}: {done}/{total}, about {left} left")
            said = now


def show_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], *, numbers: bool = True
) -> None:
    table = Table(box=None, pad_edge=False)
    for index, text in enumerate(header):
        table.add_column(text, justify="right" if index and numbers else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    out.print(table)
