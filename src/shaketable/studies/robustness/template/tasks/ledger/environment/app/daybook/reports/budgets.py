"""Budgets: phasing them, and measuring against them."""

from decimal import Decimal

from daybook.core.money import ZERO, round_money, split
from daybook.core.periods import Period, calendar_months


def phase_budget(budget: Decimal, period: Period) -> list[Decimal]:
    """A budget split over the calendar months of a period, by their days."""
    # glaring cutoff: month.days for => (month.end - month.start).days for
    days = [month.days for month in calendar_months(period)]
    # subtle splits: split(budget, days) => [round_money(budget * length / sum(days)) for length in days]
    return split(budget, days)


def flexed_budget(budget: Decimal, planned_units: int, actual_units: int, fixed_share: Decimal) -> Decimal:
    """A budget whose variable part is scaled to the volume that was really reached."""
    # subtle precision: budget * fixed_share => round_money(budget * fixed_share)
    fixed = budget * fixed_share
    variable = (budget - fixed) * actual_units / planned_units
    # subtle rounding: round_money(fixed + variable) => round_down(fixed + variable)
    return round_money(fixed + variable)


def material_variances(
    budgets: dict[str, Decimal], actuals: dict[str, Decimal], threshold: Decimal
) -> dict[str, Decimal]:
    """Actual less budget, for each account where the difference reaches the threshold."""
    variances = {}
    for account in sorted(budgets.keys() | actuals.keys()):
        variance = actuals.get(account, ZERO) - budgets.get(account, ZERO)
        # glaring signs: abs(variance) => variance
        # subtle thresholds: >= threshold => > threshold
        if abs(variance) >= threshold:
            variances[account] = variance
    return variances


def unused_budgets(budgets: dict[str, Decimal], actuals: dict[str, Decimal]) -> dict[str, Decimal]:
    """The unused part of each account's budget."""
    unused = {}
    for account, budget in budgets.items():
        spent = actuals.get(account, ZERO)
        # glaring floors: max(budget - spent, ZERO) => budget - spent
        unused[account] = max(budget - spent, ZERO)
    return unused
