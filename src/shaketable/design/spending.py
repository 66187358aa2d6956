"""Refuse a design whose spending could not be held to its limits."""

from pathlib import Path

from shaketable.budget.bounds import input_bound
from shaketable.core.budget import BudgetTerms, dollars
from shaketable.core.model import Model
from shaketable.core.plan import Plan
from shaketable.design.conditions import Cell
from shaketable.pricing.costs import worst_case_usd
from shaketable.support.userfile import Mistake
from shaketable.wire.unpriced import OUTPUT_LIMITS, UNPRICED_FIELDS


def check_spending(cells: list[Cell], plan: Plan, budget: BudgetTerms | None, file: Path) -> None:
    paid = [(cell, model) for cell in cells if (model := plan.paid_model_of(cell.condition))]
    if budget and not budget.name.isprintable():
        raise Mistake(file, "budget.name", "should hold only printable characters.")
    if paid and budget is None:
        name = paid[0][0].condition.settings.model
        problem = f'is needed, since {name} has a price. Add [budget] with name = "team" and usd = 20, say.'
        raise Mistake(file, "budget", problem)
    capped = [cell for cell, _ in paid if cell.condition.settings.trial_usd]
    for cell, model in paid:
        if capped and not cell.condition.settings.trial_usd:
            problem = f"is needed in every paid condition or in none, and '{cell.condition.name}' lacks it."
            raise Mistake(file, capped[0].key_of("trial_usd"), problem)
        _check_extra_body(cell, file)
        _check_cap(cell, model, file)


def _check_extra_body(cell: Cell, file: Path) -> None:
    for name in cell.condition.settings.extra_body:
        if name in OUTPUT_LIMITS:
            raise Mistake(
                file, cell.key_of(f"extra_body.{name}"), "use the setting max_output_tokens instead."
            )
        if name in UNPRICED_FIELDS:
            raise Mistake(
                file, cell.key_of(f"extra_body.{name}"), "can cost more than the budget could foresee."
            )


def _check_cap(cell: Cell, model: Model, file: Path) -> None:
    settings = cell.condition.settings
    assert model.prices
    output = model.output_limit(settings) or 0
    least = worst_case_usd(model.prices, input_bound(b""), output)
    if settings.trial_usd and settings.trial_usd < least:
        problem = f"allows no call: one with {output:,} output tokens could cost {dollars(least)}."
        raise Mistake(file, cell.key_of("trial_usd"), f"{problem} Raise it, or lower max_output_tokens.")
