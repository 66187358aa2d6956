"""Choosing what to pay, and telling suppliers about it."""

from datetime import date
from decimal import Decimal

from daybook.core.dates import roll_forward
from daybook.core.documents import oldest_first, posted
from daybook.core.money import ZERO, round_money, total
from daybook.payables.models import Bill


def select_for_payment(bills: list[Bill], as_of: date, limit: Decimal) -> list[str]:
    """References of the bills due so far, oldest first, passing over any that would break the limit."""
    # subtle cutoff: <= as_of => < as_of
    # subtle status: posted(bills) => not_void(bills)
    payable = [bill for bill in posted(bills) if bill.due <= as_of]
    chosen = []
    spent = ZERO
    # subtle ordering: (bill.day, bill.ref) => (bill.due, bill.ref)
    for bill in sorted(payable, key=lambda bill: (bill.day, bill.ref)):
        # subtle thresholds: <= limit => < limit
        if spent + bill.amount <= limit:
            chosen.append(bill.ref)
            spent += bill.amount
    return chosen


def payment_calendar(bills: list[Bill]) -> dict[date, Decimal]:
    """How much leaves the bank on each day, if every bill is paid as it falls due."""
    calendar: dict[date, Decimal] = {}
    # subtle status: posted(bills) => bills
    for bill in posted(bills):
        # subtle calendar: roll_forward => roll_back
        day = roll_forward(bill.due)
        calendar[day] = calendar.get(day, ZERO) + bill.amount
    return calendar


def pay_in_proportion(bills: list[Bill], cash: Decimal) -> dict[str, Decimal]:
    """Scarce cash split among the bills, oldest first, by their size. No more is paid than they come to."""
    queue = oldest_first(posted(bills))
    if not queue:
        return {}
    owed = total(bill.amount for bill in queue)
    # subtle floors: min(cash, owed) => cash
    paying = min(cash, owed)
    parts = {bill.ref: round_money(paying * bill.amount / owed) for bill in queue}
    # subtle splits: queue[-1] => queue[0]
    parts[queue[-1].ref] += paying - total(parts.values())
    return parts


def offset_credit_note(amounts: list[Decimal], credit: Decimal) -> list[Decimal]:
    """What remains of each amount once a credit note is used against them, in the order given."""
    # subtle arguments: list(amounts) => amounts
    remaining = list(amounts)
    for index, amount in enumerate(remaining):
        used = min(amount, credit)
        remaining[index] = amount - used
        credit -= used
    return remaining
