"""Estimates, in the terminal."""

from rich.console import Console

from shaketable.analysis.results import ContrastSummary, Summary
from shaketable.cli.terminal import NARROW, console, say, show_table
from shaketable.report import figures

_MOST_SCORES_ACROSS = 4


def show_summary(summary: Summary, *, with_tables: bool = True) -> None:
    out = console()
    spend = figures.spend(summary.cost_usd, summary.held_usd, summary.cost_known)
    progress = f"{summary.finished:,} of {summary.planned:,} trials, {spend}"
    say(out, f"{summary.name}{' (scripted)' if summary.scripted else ''}: {progress}", "bold")
    if with_tables:
        _show_conditions(out, summary)
        _show_across_tasks(out, summary)
        _show_named_scores(out, summary)
        for planned in (True, False):
            _show_contrasts(out, summary, [c for c in summary.contrasts if c.planned == planned])
    for notice in summary.notices:
        say(out, f"Note: {notice}")


def _show_columns(out: Console, columns: dict[str, list[str]]) -> None:
    shown = {name: cells for name, cells in columns.items() if set(cells) != {figures.NO_DATA}}
    show_table(out, list(shown), zip(*shown.values(), strict=True))


def _show_conditions(out: Console, summary: Summary) -> None:
    k, conditions = figures.shown_k(summary), summary.conditions
    columns = {
        "Condition": [c.name for c in conditions],
        "Passed": [f"{c.passed}/{c.scored}" for c in conditions],
        "Rate (95%)": [figures.rate(c.pass_rate) for c in conditions],
    }
    if any(c.missing for c in conditions):
        columns["Missing"] = [f"{c.missing:,}" for c in conditions]
        columns["Worst to\nbest case"] = [figures.bounds(c.pass_rate_bounds) for c in conditions]
    if figures.has_partial_scores(summary):
        columns["Mean score"] = [figures.number(c.mean_score) for c in conditions]
    if k > 1:
        columns[f"pass^{k}"] = [figures.percent(c.pass_hat_k.get(k)) for c in conditions]
        columns[f"pass@{k}"] = [figures.percent(c.pass_at_k.get(k)) for c in conditions]
    columns["Outcomes"] = [figures.outcomes(c) for c in conditions]
    if any(source.kind == "run" for source in summary.sources):
        calls, faults = (
            ("Calls", "Faults") if out.width < NARROW else ("Eligible\ncalls", "Faults\ndelivered")
        )
        columns[calls] = [f"{c.eligible_calls:,}" for c in conditions]
        columns[faults] = [f"{c.faults_delivered:,}" for c in conditions]
    _show_columns(out, columns)


def _show_across_tasks(out: Console, summary: Summary) -> None:
    conditions = [c for c in summary.conditions if c.pass_rate_across_tasks]
    if not conditions:
        return
    say(out, "Those rates speak of these very tasks. For tasks like them, clustered by task:")
    rates = [c.pass_rate_across_tasks for c in conditions]
    columns = {
        "Condition": [c.name for c in conditions],
        "Tasks": [f"{sum(task.scored > 0 for task in c.by_task.values()):,}" for c in conditions],
        "Rate (95%)": [figures.rate(rate) for rate in rates],
        "Standard error": [f"{rate.standard_error:.4f}" for rate in rates if rate],
    }
    if figures.has_partial_scores(summary):
        columns["Mean score"] = [figures.number(c.mean_score_across_tasks) for c in conditions]
    _show_columns(out, columns)


def _show_named_scores(out: Console, summary: Summary) -> None:
    conditions = [c for c in summary.conditions if c.named_scores]
    names = list(dict.fromkeys(name for c in conditions for name in c.named_scores))
    if len(names) < 2:
        return
    say(out, "Each named score's mean (95%):")
    across = 2 if out.width < NARROW else _MOST_SCORES_ACROSS
    for start in range(0, len(names), across):
        some = names[start : start + across]
        scores = ([c.named_scores.get(name) for name in some] for c in conditions)
        rows = (
            [c.name, *(figures.number(score.mean if score else None) for score in own)]
            for c, own in zip(conditions, scores, strict=True)
        )
        show_table(out, ["Condition", *(f"{figures.printable(name):.30}" for name in some)], rows)


def _show_contrasts(out: Console, summary: Summary, contrasts: list[ContrastSummary]) -> None:
    if not contrasts:
        return
    names = {condition.condition_id: condition.name for condition in summary.conditions}
    kind = "Planned contrasts" if contrasts[0].planned else "Exploratory contrasts, which no plan fixed"
    say(out, f"{kind}, paired by {' or '.join(sorted({c.paired_by for c in contrasts}))}:")
    partial = any(c.metric == "mean_score" for c in contrasts)
    columns = {
        "Condition": [names[c.condition_id] for c in contrasts],
        "Baseline": [what_differs(names[c.baseline_id], names[c.condition_id]) for c in contrasts],
        "Measure": [figures.metric(c) if partial else figures.NO_DATA for c in contrasts],
        "Difference (95%)" if partial else "Pass rate,\npoints (95%)": [
            figures.difference(c) for c in contrasts
        ],
        "Ratio (95%)": [figures.number(c.ratio if c.drop else None, ".2f") for c in contrasts],
        "Worst to\nbest case": [figures.bounds(c.difference_bounds, signed=True) for c in contrasts],
        "p": [figures.p_value(c.p_value) for c in contrasts],
    }
    if len(contrasts) > 1:
        columns["Holm p"] = [figures.p_value(c.p_holm) for c in contrasts]
    _show_columns(out, columns)


def what_differs(baseline: str, other: str) -> str:
    shared = other.split(", ")
    return ", ".join(part for part in baseline.split(", ") if part not in shared) or baseline
