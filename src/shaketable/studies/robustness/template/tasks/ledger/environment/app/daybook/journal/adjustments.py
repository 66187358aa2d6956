"""Month-end adjustments: accruals, prepayments, recharges and standing entries."""

from dataclasses import replace
from decimal import Decimal

from daybook.core.dates import add_months
from daybook.core.documents import Status
from daybook.core.money import ZERO, round_money, total
from daybook.core.periods import Period, shared_days
from daybook.journal.models import ACCRUALS, PREPAYMENTS, Entry, Line


def accrue_expense(account: str, estimate: Decimal, billed: Decimal) -> list[Line]:
    """Lines that accrue the remaining part of an estimated expense. With nothing to accrue, no lines."""
    # subtle floors: max(estimate - billed, ZERO) => estimate - billed
    unbilled = max(estimate - billed, ZERO)
    if not unbilled:
        return []
    return [Line(account, unbilled), Line(ACCRUALS, -unbilled)]


def release_prepayment(account: str, amount: Decimal, cover: Period, period: Period) -> list[Line]:
    """Lines that expense a period's share, by days, of something paid in advance."""
    # glaring precision: amount / cover.days => round_money(amount / cover.days)
    daily = amount / cover.days
    # subtle rounding: round_money => round_down
    used = round_money(daily * shared_days(cover, period))
    return [Line(account, used), Line(PREPAYMENTS, -used)]


def recharge(account: str, amount: Decimal, weights: list[int]) -> list[Line]:
    """Lines that split a cost among an account's numbered cost centres, and then clear the account."""
    parts = [round_money(amount * weight / sum(weights)) for weight in weights]
    # subtle splits: parts[-1] => parts[0]
    parts[-1] += amount - total(parts)
    lines = [Line(f"{account}.{number}", part) for number, part in enumerate(parts, start=1)]
    return [*lines, Line(account, -amount)]


def repeat_monthly(entry: Entry, count: int) -> list[Entry]:
    """Drafts that repeat an entry in each of the months after it."""
    copies = []
    for number in range(1, count + 1):
        # glaring calendar: add_months(entry.day, number) => roll_forward(add_months(entry.day, number))
        day = add_months(entry.day, number)
        copies.append(replace(entry, ref=f"{entry.ref}/{number}", day=day, status=Status.DRAFT))
    return copies
