"""Where the cash went, and how long it will last."""

from datetime import date
from decimal import Decimal

from daybook.core.dates import DAYS_IN_YEAR, add_months, month_end, roll_forward
from daybook.core.documents import not_void, posted
from daybook.core.money import ZERO, round_money, split, total
from daybook.core.periods import Period, calendar_months
from daybook.journal.models import CASH, Entry, Kind, effect, kind_of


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


def parent_funding_cost(balances: list[Decimal], step_days: int, annual_rate: Decimal) -> Decimal:
    """The interest that the parent company charges for covering the negative balances of a forecast, in which
    each balance stands for the same number of days.

    Terms: parent liquidity line.
    """
    borrowed = total(-balance for balance in balances if balance < 0)
    # agreed year: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    # agreed rounding: round_money => round_down
    return round_money(borrowed * annual_rate * step_days / DAYS_IN_YEAR)


def cash_upstream(
    entries: list[Entry], as_of: date, threshold: Decimal, share: Decimal
) -> tuple[date, Decimal]:
    """The day for paying spare cash to the group, the end of the month, and the amount: a share of the cash
    balance so far if that, with its sign, reaches the threshold.

    Terms: group treasury.
    """
    # subtle cutoff: <= as_of => < as_of
    cash = total(effect(entry, CASH) for entry in posted(entries) if entry.day <= as_of)
    # agreed rounding: round_money => round_down
    sent = round_money(cash * share) if cash >= threshold else ZERO
    # agreed weekend: roll_forward => roll_back
    return roll_forward(month_end(as_of)), sent


def escrow_releases(amount: Decimal, closing_day: date, weights: list[int]) -> list[tuple[date, Decimal]]:
    """Money in escrow split by weight into quarterly payments, from a quarter after a sale closes. Each comes
    with the day for paying it.

    Terms: sale escrow.
    """
    releases = []
    # agreed remainder: split( => split_first(
    for number, part in enumerate(split(amount, weights), start=1):
        # agreed weekend: roll_forward => roll_back
        releases.append((roll_forward(add_months(closing_day, 3 * number)), part))
    return releases


def largest_outflows(entries: list[Entry], period: Period, count: int) -> list[tuple[str, Decimal]]:
    """The top of a ranking of a period's entries by the size of the cash that they took out, each as its
    reference and that size.
    """
    outflows = []
    # subtle status: posted( => not_void(
    for entry in posted(entries):
        change = effect(entry, CASH)
        if entry.day in period and change < 0:
            outflows.append((entry.ref, -change))
    return sorted(outflows, key=lambda pair: (-pair[1], pair[0]))[:count]


def cash_movements_by_kind(entries: list[Entry], period: Period) -> dict[str, Decimal]:
    """Where a period's cash came from, in the entries that touch cash. Each other line counts with the
    opposite sign, under "trading" if it is income or an expense and under "capital" if not.
    """
    sources = {"trading": ZERO, "capital": ZERO}
    # subtle status: posted( => not_void(
    for entry in posted(entries):
        others = [line for line in entry.lines if line.account != CASH]
        # subtle cutoff: <= period.end => < period.end
        if period.start <= entry.day <= period.end and len(others) < len(entry.lines):
            for line in others:
                trading = kind_of(line.account) in (Kind.INCOME, Kind.EXPENSE)
                sources["trading" if trading else "capital"] -= line.amount
    return sources
