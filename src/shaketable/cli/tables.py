"""Plans and results, in the terminal."""

from rich.console import Console

from shaketable.analysis.results import Summary
from shaketable.cli.terminal import NARROW, console, say, show_table
from shaketable.core.budget import dollars
from shaketable.report import figures
from shaketable.run.preview import Preview


def show_plan(preview: Preview) -> None:
    out = console()
    say(out, f"{preview.name}{' (scripted)' if preview.scripted else ''}: {preview.trials:,} trials", "bold")
    say(out, f"Plan {preview.plan_hash[:16]}, seed {preview.seed}, repeats {preview.repeats:,}")
    say(out, f"Tasks: {', '.join(preview.tasks)}")
    show_table(out, ("Condition", "Trials"), ((c.name, f"{c.trials:,}") for c in preview.conditions))
    say(out, f"Contrasts: {len(preview.contrasts):,}")
    _show_cost(out, preview)
    for notice in preview.notices:
        say(out, f"Note: {notice}")


def _show_cost(out: Console, preview: Preview) -> None:
    if preview.budget is None:
        say(out, "Cost: $0.00, since no model has a price.")
        return
    for name, model in preview.models.items():
        if prices := model.prices:
            rates = f"{dollars(prices.tiers[0].input)} in and {dollars(prices.tiers[0].output)} out"
            say(out, f"{name}: {rates} for a million tokens, from {prices.source} on {prices.date}")
    say(out, f"Worst case: {dollars(preview.worst_case_usd)}, which is {preview.bound_by}.", "bold")
    unknown = "unknown. Name a small run of these models with --pilot."
    say(out, f"Expected cost: {unknown if preview.expected_usd is None else dollars(preview.expected_usd)}")


def show_summary(summary: Summary, *, with_tables: bool = True) -> None:
    out = console()
    spend = figures.spend(summary.cost_usd, summary.held_usd)
    progress = f"{summary.finished:,} of {summary.planned:,} trials, {spend}"
    say(out, f"{summary.name}{' (scripted)' if summary.scripted else ''}: {progress}", "bold")
    if with_tables:
        _show_conditions(out, summary)
    names = {condition.condition_id: condition.name for condition in summary.conditions}
    if summary.contrasts and with_tables:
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
        show_table(out, ("Condition", "Baseline", "Measure", "Difference (95%)", "p"), rows)
    for notice in summary.notices:
        say(out, f"Note: {notice}")


def _show_conditions(out: Console, summary: Summary) -> None:
    k, conditions = figures.shown_k(summary), summary.conditions
    columns = {
        "Condition": [c.name for c in conditions],
        "Passed": [f"{c.passed}/{c.scored}" for c in conditions],
        "Of all": [f"{c.passed}/{c.trials}" for c in conditions],
        "Rate (95%)": [figures.rate(c.pass_rate) for c in conditions],
        "Mean score": [figures.number(c.mean_score) for c in conditions],
        f"pass^{k}": [figures.percent(c.pass_hat_k.get(k)) for c in conditions],
        "Outcomes": [figures.outcomes(c) for c in conditions],
        "Eligible\ncalls": [f"{c.eligible_calls:,}" for c in conditions],
        "Faults\ndelivered": [f"{c.faults_delivered:,}" for c in conditions],
    }
    if not figures.has_partial_scores(summary):
        del columns["Mean score"]
    if all(c.scored == c.trials for c in conditions):
        del columns["Of all"]
    headers = list(columns)
    if out.width < NARROW:
        headers[-2:] = "Calls", "Faults"
    show_table(out, headers, zip(*columns.values(), strict=True))


def _what_differs(baseline: str, other: str) -> str:
    shared = other.split(", ")
    return ", ".join(part for part in baseline.split(", ") if part not in shared) or baseline
