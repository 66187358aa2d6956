"""Plans, in the terminal."""

from rich.console import Console

from shaketable.cli.terminal import console, say, show_table
from shaketable.core.budget import dollars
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
