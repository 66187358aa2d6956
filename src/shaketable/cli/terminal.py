"""Printing text that may have come from anyone."""

import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table

from shaketable.report.figures import printable

NARROW = 100
_PIPE_WIDTH = 200
_WORDS = ("Condition", "Baseline", "Outcomes", "Measure", "Experiment", "Folder")


def console(*, errors: bool = False) -> Console:
    is_terminal = (sys.stderr if errors else sys.stdout).isatty()
    width = None if is_terminal else _PIPE_WIDTH
    return Console(stderr=errors, markup=False, emoji=False, highlight=False, width=width)


def say(target: Console, text: str, style: str | None = None) -> None:
    # The terminal wraps, so that a path stays in one piece when it is copied.
    target.print(printable(text), style=style, soft_wrap=True)


def complain(error: Exception) -> None:
    text = (
        f"{error.filename}: {error.strerror}."
        if isinstance(error, OSError) and error.filename
        else str(error)
    )
    say(console(errors=True), f"Error: {text}")


def show_table(
    out: Console, headers: Sequence[str], rows: Iterable[Sequence[str]], words: Sequence[str] = _WORDS
) -> None:
    columns = (
        Column(header, overflow="fold") if header in words else Column(header, justify="right", no_wrap=True)
        for header in headers
    )
    padding = (0, 0) if out.width < NARROW else (0, 1)
    table = Table(*columns, box=box.SIMPLE_HEAD, padding=padding, pad_edge=False, show_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    out.line()
    out.print(table)
    out.line()
