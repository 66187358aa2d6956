"""Printing text that may have come from anyone."""

import sys

from rich.console import Console

from shaketable.report.figures import printable

_PIPE_WIDTH = 200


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
