"""Plans and results, in the terminal."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table

from shaketable.analysis.results import Summary
from shaketable.cli.terminal import console, say
from shaketable.design.preview import Preview
from shaketable.report import figures

_WORDS = ("Condition", "Baseline", "Outcomes", "Measure")
_NARROW = 100


def show_plan(preview: Preview) -> None:
    out = console()
    say(out, f"{preview.name}{' (scripted)' if preview.scripted else ''}: {preview.trials:,} trials", "bold")
    say(out, f"Plan {preview.plan_hash[:16]}, seed {preview.seed}, repeats {preview.repeats:,}")
    say(out, f"Tasks: {', '.join(preview.tasks)}")
    _table(out, ("Condition", "Trials"), ((c.name, f"{c.trials:,}") for c in preview.conditions))
    say(out, f"Contrasts: {len(preview.contrasts):,}")
    say(out, "Cost: $0.00, since no model has a price.")
    for notice in preview.notices:
        say(out, f"Note: {notice}")


def show_summary(summary: Summary) -> None:
    out = console()
    progress = f"{summary.finished:,} of {summary.planned:,} trials, {figures.dollars(summary.cost_usd)}"
    say(out, f"{summary.name}{' (scripted)' if summary.scripted else ''}: {progress}", "bold")
    _show_conditions(out, summary)
    names = {condition.condition_id: condition.name for condition in summary.conditions}
    if summary.contrasts:
        rows = (
            (
                names[contrast.condition_id],
                _what_differs(names[contrast.baseline_id], names[contrast.condition_id]),
                figures.metric(contrast),
                figures.difference(contrast),
                figures.p_value(contrast.p_value),
            )
            for contrast in summary.contrasts
        )
        _table(out, ("Condition", "Baseline", "Measure", "Difference (95%)", "p"), rows)
    for notice in summary.notices:
        say(out, f"Note: {notice}")


def _show_conditions(out: Console, summary: Summary) -> None:
    k, conditions = figures.shown_k(summary), summary.conditions
    columns = {
        "Condition": [c.name for c in conditions],
        "Passed": [f"{c.passed}/{c.scored}" for c in conditions],
        "Rate (95%)": [figures.rate(c.pass_rate) for c in conditions],
        "Mean score": [figures.number(c.mean_score) for c in conditions],
        f"pass^{k}": [figures.percent(c.pass_hat_k.get(k)) for c in conditions],
        "Outcomes": [figures.outcomes(c) for c in conditions],
        "Eligible\ncalls": [f"{c.eligible_calls:,}" for c in conditions],
        "Faults\ndelivered": [f"{c.faults_delivered:,}" for c in conditions],
    }
    if not figures.has_partial_scores(summary):
        del columns["Mean score"]
    headers = list(columns)
    if out.width < _NARROW:
        headers[-2:] = "Calls", "Faults"
    _table(out, headers, zip(*columns.values(), strict=True))


def _what_differs(baseline: str, other: str) -> str:
    shared = other.split(", ")
    return ", ".join(part for part in baseline.split(", ") if part not in shared) or baseline


def _table(out: Console, headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    columns = (
        Column(header, overflow="fold") if header in _WORDS else Column(header, justify="right", no_wrap=True)
        for header in headers
    )
    padding = (0, 0) if out.width < _NARROW else (0, 1)
    table = Table(*columns, box=box.SIMPLE_HEAD, padding=padding, pad_edge=False, show_edge=False)
    for row in rows:
        table.add_row(*map(figures.printable, row))
    out.line()
    out.print(table)
    out.line()
