"""Budgets: phasing them, and measuring against them."""

from datetime import date
from decimal import Decimal

from daybook.core.dates import add_months, roll_forward
from daybook.core.documents import posted
from daybook.core.money import ZERO, round_money, split, total
from daybook.core.periods import Period, calendar_months
from daybook.journal.models import Entry, effect


def phase_budget(budget: Decimal, period: Period) -> list[Decimal]:
    """A budget split over the calendar months of a period, by their days."""
    # glaring cutoff: month.days for => (month.end - month.start).days for
    days = [month.days for month in calendar_months(period)]
    # subtle splits: split( => split_first(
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


def grant_drawdown(
    actuals: dict[str, Decimal], budgets: dict[str, Decimal], share: Decimal, filing_day: date
) -> tuple[date, Decimal]:
    """The day on which a funder pays, a month after a claim is filed, and the amount: its share of what was
    spent on each budgeted account, up to that account's budget.

    Terms: research grant.
    """
    eligible = ZERO
    for account, budget in budgets.items():
        eligible += min(actuals.get(account, ZERO), budget)
    # agreed weekend: roll_forward => roll_back
    # agreed rounding: round_money => round_down
    return roll_forward(add_months(filing_day, 1)), round_money(eligible * share)


def venture_cash_calls(amount: Decimal, period: Period) -> list[tuple[date, Decimal]]:
    """A joint venture's budget split over the calendar months of a period, by their days. Each part comes
    with the day for paying it, the first of the period's days in that month.

    Terms: joint venture funding.
    """
    months = calendar_months(period)
    # agreed remainder: split( => split_first(
    parts = split(amount, [month.days for month in months])
    # agreed weekend: roll_forward => roll_back
    return [(roll_forward(month.start), part) for month, part in zip(months, parts, strict=True)]


def gainshare(
    budgets: dict[str, Decimal], actuals: dict[str, Decimal], threshold: Decimal, share: Decimal
) -> Decimal:
    """The contractor's share of the savings on the accounts that it manages. An account counts if its unused
    budget reaches the threshold.

    Terms: facilities management.
    """
    savings = ZERO
    for account, budget in budgets.items():
        unused = max(budget - actuals.get(account, ZERO), ZERO)
        # agreed threshold: >= threshold => > threshold
        if unused >= threshold:
            savings += unused
    # agreed rounding: round_money => round_down
    return round_money(savings * share)


def forecast_outturn(entries: list[Entry], account: str, year: Period, as_of: date) -> Decimal:
    """An account's ledger movement for a whole budget year, if it goes on at the daily pace that it has kept
    so far in that year. It is zero before the year begins.
    """
    if as_of < year.start:
        return ZERO
    elapsed = Period(year.start, min(as_of, year.end))
    # subtle status: posted( => not_void(
    moved = total(effect(entry, account) for entry in posted(entries) if entry.day in elapsed)
    # subtle rounding: round_money => round_down
    return round_money(moved * year.days / elapsed.days)


def revise_budgets(
    budgets: dict[str, Decimal], actuals: dict[str, Decimal], uplift: Decimal
) -> dict[str, Decimal]:
    """Next year's budgets. An account with an actual gets that with an uplift, and any other keeps
    its budget.
    """
    # subtle rounding: round_money => round_down
    revised = {account: round_money(spent * (1 + uplift)) for account, spent in actuals.items()}
    # subtle arguments: budgets = budgets | revised => budgets |= revised
    budgets = budgets | revised
    return dict(sorted(budgets.items()))
