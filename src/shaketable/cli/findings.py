"""A run's results in the terminal, with what its studies found."""

from collections.abc import Sequence
from pathlib import Path

from shaketable.analysis.results import Summary
from shaketable.cli.summary import show_summary
from shaketable.cli.terminal import console, say, show_table
from shaketable.core.findings import Findings, Table
from shaketable.record.layout import RunFolder


def show_run(run: Path, summary: Summary, findings: Sequence[Findings]) -> None:
    show_results(summary, findings)
    say(console(), f"Report: {RunFolder(run).report / 'index.html'}")


def show_results(summary: Summary, findings: Sequence[Findings]) -> None:
    show_summary(summary, with_tables=not any(found.stands_alone for found in findings))
    out = console()
    for found in findings:
        parts = [part for section in found.sections if section.in_terminal for part in section.parts]
        if not (parts and isinstance(parts[0], Table)):  # a table brings its own empty line
            out.line()
        for part in parts:
            if isinstance(part, Table):
                rows = ([cell if isinstance(cell, str) else cell.text for cell in row] for row in part.rows)
                show_table(out, part.headers, rows, words=part.headers[: part.text_columns])
            elif isinstance(part, str):
                say(out, part)
        say(out, found.headline, "bold")
