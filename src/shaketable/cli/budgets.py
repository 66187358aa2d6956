"""Budgets, in the terminal."""

from shaketable.budget.admission import budget_command
from shaketable.budget.statement import Budget
from shaketable.cli.terminal import console, say, show_table
from shaketable.core.budget import dollars


def show_budgets(budgets: list[Budget]) -> None:
    out = console()
    if not budgets:
        say(out, "There is no budget yet. A paid run makes the one that its file names.")
    for budget in budgets:
        amounts = f"{dollars(budget.spent_usd)} spent, {dollars(budget.held_usd)} held"
        left = f"{dollars(budget.remaining_usd)} left of {dollars(budget.limit_usd)}"
        say(out, f"{budget.name}: {amounts}, {left}", "bold")
        if budget.experiments:
            rows = (
                (e.experiment, e.folder, dollars(e.spent_usd), dollars(e.held_usd))
                for e in budget.experiments
            )
            show_table(out, ("Experiment", "Folder", "Spent", "Held"), rows)
        if budget.lost_calls:
            command = budget_command(budget.name)
            say(
                out,
                f"Calls whose usage never arrived: {budget.lost_calls:,}, holding {dollars(budget.lost_usd)}",
            )
            say(out, f"  {command} --reconcile    asks OpenRouter what they cost")
            say(out, f"  {command} --settle USD   takes your word for it, from the provider's bill")
