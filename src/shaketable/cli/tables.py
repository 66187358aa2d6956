"""Plans, in the terminal."""

from rich.console import Console

from shaketable.cli.summary import what_differs
from shaketable.cli.terminal import console, say, show_columns, show_table
from shaketable.core.budget import dollars
from shaketable.report import figures
from shaketable.run.preview import Preview


def show_plan(preview: Preview) -> None:
    out = console()
    trials = f"{preview.trials:,} trial{'' if preview.trials == 1 else 's'}"
    say(out, f"{preview.name}{' (scripted)' if preview.scripted else ''}: {trials}", "bold")
    say(out, f"Plan {preview.plan_hash[:16]}, seed {preview.seed}, repeats {preview.repeats:,}")
    say(out, f"Tasks: {', '.join(preview.tasks)}")
    show_table(out, ("Condition", "Trials"), ((c.name, f"{c.trials:,}") for c in preview.conditions))
    _show_sizing(out, preview)
    _show_cost(out, preview)
    for notice in preview.notices:
        say(out, f"Note: {notice}")
    for warning in preview.warnings:
        say(out, f"Warning: {warning}", "bold")


def _show_sizing(out: Console, preview: Preview) -> None:
    sizing, names = preview.sizing, {c.condition_id: c.name for c in preview.conditions}
    say(out, f"Contrasts: {len(preview.contrasts):,}")
    if not sizing.contrasts:
        return
    sure = f"{sizing.target_power:.0%} of the time"
    if any(one.pilot_trials for one in sizing.contrasts):
        say(out, f"The smallest drop in pass rate, in points, that {sizing.pairs:,} pairs find {sure}:")
        columns = {
            "Condition": [names[one.condition_id] for one in sizing.contrasts],
            "Baseline": [what_differs(names[c.baseline_id], names[c.condition_id]) for c in sizing.contrasts],
            "Baseline\nin pilot": [figures.percent(one.baseline_rate) for one in sizing.contrasts],
            "Smallest\ndrop": [_points(one.smallest_drop) for one in sizing.contrasts],
        }
        if sizing.drop:
            columns[f"Power at\n{sizing.drop * 100:g}"] = [figures.percent(c.power) for c in sizing.contrasts]
            columns["Repeats\nneeded"] = [str(c.repeats_needed or figures.NO_DATA) for c in sizing.contrasts]
        show_columns(out, columns, keys=2)
    elif smallest := sizing.contrasts[0].smallest_drop:
        found = f"a drop of {_points(smallest)} points in pass rate {sure}"
        say(
            out,
            f"At worst, {sizing.pairs:,} pairs of trials detect {found}. A --pilot gives a closer figure.",
        )
    if sizing.drop:
        needs = "more trials than can be run, or a baseline that passes more often"
        if sizing.repeats_needed:
            cost = (
                "a cost that a --pilot would tell"
                if sizing.usd_needed is None
                else dollars(sizing.usd_needed)
            )
            needs = f"repeats = {sizing.repeats_needed}: {sizing.trials_needed:,} trials, and {cost}"
        say(out, f"To find a drop of {sizing.drop * 100:g} points {sure} takes {needs}.", "bold")


def _points(drop: float | None) -> str:
    return "none" if drop is None else f"{drop * 100:.1f}"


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
