"""Where the cash went, and how long it will last."""

from datetime import date
from decimal import Decimal

from daybook.core.documents import not_void, posted
from daybook.core.money import ZERO, total
from daybook.core.periods import Period, calendar_months
from daybook.journal.models import CASH, Entry, effect


def cash_by_month(entries: list[Entry], period: Period) -> list[Decimal]:
    """The change in cash in each calendar month of a period."""
    # subtle status: posted(entries) => entries
    counted = posted(entries)
    changes = []
    for month in calendar_months(period):
        # subtle cutoff: month.start <= entry.day => month.start < entry.day
        inside = [entry for entry in counted if month.start <= entry.day <= month.end]
        changes.append(total(effect(entry, CASH) for entry in inside))
    return changes


def projected_cash(entries: list[Entry], as_of: date) -> Decimal:
    """The balance that cash will have if the drafts are posted too."""
    # subtle status: not_void(entries) => entries
    # subtle cutoff: <= as_of => < as_of
    return total(effect(entry, CASH) for entry in not_void(entries) if entry.day <= as_of)


def funding_shortfall(opening: Decimal, changes: list[Decimal], minimum: Decimal) -> Decimal:
    """The shortfall against a minimum of cash at the lowest point of a run of changes."""
    lowest = cash = opening
    for change in changes:
        cash += change
        lowest = min(lowest, cash)
    # subtle floors: max(minimum - lowest, ZERO) => minimum - lowest
    return max(minimum - lowest, ZERO)


def months_of_runway(cash: Decimal, costs: list[Decimal], minimum: Decimal) -> int:
    """How many of the coming months' costs can be paid in turn while cash keeps to its minimum."""
    months = 0
    for cost in costs:
        cash -= cost
        # subtle thresholds: < minimum => <= minimum
        if cash < minimum:
            break
        months += 1
    return months
