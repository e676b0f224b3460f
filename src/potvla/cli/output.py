"""Printing. Results go to stdout; progress and messages go to stderr."""

import logging
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_LOG_EVERY_S = 15.0


class CommandResult(NamedTuple):
    data: dict[str, Any]
    text: str
    code: int = 0


def escape_control_characters(text: str) -> str:
    """Replace control characters, so that text from a user's file cannot control the terminal."""
    return _CONTROL.sub("?", text)


def print_status(text: str) -> None:
    print(escape_control_characters(text), file=sys.stderr, flush=True)


def format_table(title: str, columns: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid, console = Table(*columns, box=None, title=title, title_justify="left"), Console(width=180, color_system=None)
    for row in rows:
        grid.add_row(*(Text(str(cell)) for cell in row))
    with console.capture() as captured:
        console.print(grid)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


@contextmanager
def show_progress(title: str, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yield a callback that advances a progress bar. Without a terminal, progress is logged periodically."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    console, logged = Console(stderr=True), -_LOG_EVERY_S
    text = TextColumn("{task.description}", markup=False)
    bar = Progress(
        text, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), console=console, disable=not console.is_terminal
    )
    task = bar.add_task(escape_control_characters(title), total=total, completed=done)

    def advance(note: str = "") -> None:
        nonlocal done, logged
        done += 1
        bar.update(task, completed=done, description=escape_control_characters(f"{title} {note}"))
        if not console.is_terminal and (done == total or time.monotonic() - logged >= _LOG_EVERY_S):
            logged = time.monotonic()
            print_status(f"{title}: {done}/{total} {note}".rstrip())

    with bar:
        yield advance


class _StatusHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_status(self.format(record))


@contextmanager
def log_to_stderr() -> Iterator[None]:
    """Print the library's log records of level INFO and above as status messages."""
    logger, handler = logging.getLogger("potvla"), _StatusHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
