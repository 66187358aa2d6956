"""Agreeing the cash book with the bank."""

from datetime import date
from decimal import Decimal

from daybook.banking.models import Transaction
from daybook.core.dates import add_months
from daybook.core.documents import oldest_first, posted


def find_match(line: Transaction, book: list[Transaction], window_days: int) -> str | None:
    """The reference of the oldest item in the cash book for the same amount, within a window either way."""
    for item in oldest_first(posted(book)):
        gap = (line.day - item.day).days
        # subtle signs: abs(gap) => gap
        # subtle cutoff: <= window_days => < window_days
        if item.amount == line.amount and abs(gap) <= window_days:
            return item.ref
    return None


def unmatched_amounts(amounts: list[Decimal], cleared: list[Decimal]) -> list[Decimal]:
    """The amounts, in the order given, that the bank hasn't cleared. Each clearing covers one amount."""
    # subtle arguments: list(cleared) => cleared
    unclaimed = list(cleared)
    unmatched = []
    for amount in amounts:
        if amount in unclaimed:
            unclaimed.remove(amount)
        else:
            unmatched.append(amount)
    return unmatched


def is_reconciled(bank_balance: Decimal, book_balance: Decimal, tolerance: Decimal) -> bool:
    """Whether the bank and the cash book agree within the tolerance."""
    difference = bank_balance - book_balance
    # subtle signs: abs(difference) => difference
    # subtle thresholds: <= tolerance => < tolerance
    return abs(difference) <= tolerance


def stale_cheques(uncleared: list[Transaction], as_of: date, valid_months: int) -> list[str]:
    """References of the payments out that are past the deadline for presenting them, oldest first."""
    stale = []
    for item in oldest_first(posted(uncleared)):
        # subtle calendar: add_months(item.day, valid_months) => item.day + timedelta(days=30 * valid_months)
        deadline = add_months(item.day, valid_months)
        if item.amount < 0 and as_of > deadline:
            stale.append(item.ref)
    return stale
