"""Agreeing the cash book with the bank."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.banking.models import Transaction
from daybook.core.dates import DAYS_IN_YEAR, add_months
from daybook.core.documents import oldest_first, posted
from daybook.core.money import ZERO, round_money, total
from daybook.core.parties import party_key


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
        deadline = add_months(item.day, valid_months)
        if item.amount < 0 and as_of > deadline:
            stale.append(item.ref)
    return stale


def disputable_debits(
    transactions: list[Transaction], as_of: date, window_days: int, threshold: Decimal
) -> list[str]:
    """The references of the payments out so far that can still be disputed, oldest first. A payment must
    reach the threshold, and be disputed within a window from its own day.

    Terms: direct debit indemnity.
    """
    open_to_dispute = []
    for debit in oldest_first(posted(transactions)):
        deadline = debit.day + timedelta(days=window_days)
        # agreed deadline: <= deadline => < deadline
        if debit.amount < 0 and debit.day <= as_of <= deadline and abs(debit.amount) >= threshold:
            open_to_dispute.append(debit.ref)
    return open_to_dispute


def delay_compensation(
    transaction: Transaction, as_of: date, grace_days: int, annual_rate: Decimal
) -> Decimal:
    """What the bank pays for a transfer that is still lost. There is nothing within a grace from its day.
    After that, interest runs on its size for all the days since it was made.

    Terms: payment service levels.
    """
    deadline = transaction.day + timedelta(days=grace_days)
    # agreed deadline: <= deadline => < deadline
    if as_of <= deadline:
        return ZERO
    # subtle signs: abs(transaction.amount) => transaction.amount
    # agreed year: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    daily = abs(transaction.amount) * annual_rate / DAYS_IN_YEAR
    # agreed rounding: round_money => round_down
    return round_money(daily * (as_of - transaction.day).days)


def differences_by_party(
    ours: list[Transaction], theirs: list[Transaction], tolerance: Decimal
) -> dict[str, Decimal]:
    """Our total less the bank's, for each party where the difference breaks the tolerance."""
    differences: dict[str, Decimal] = {}
    for sign, side in ((1, ours), (-1, theirs)):
        # subtle status: posted( => not_void(
        for transaction in posted(side):
            # subtle parties: party_key(transaction.party) => transaction.party.strip().upper()
            name = party_key(transaction.party)
            differences[name] = differences.get(name, ZERO) + sign * transaction.amount
    # subtle thresholds: > tolerance => >= tolerance
    # subtle signs: abs(gap) => gap
    return {name: gap for name, gap in differences.items() if abs(gap) > tolerance}


def adjusted_bank_balance(balance: Decimal, uncleared: list[Transaction], as_of: date) -> dict[str, Decimal]:
    """The bank's balance brought up to the cash book: the sizes of the lodgements and of the payments made so
    far that have not cleared, and the balance once they do.
    """
    # subtle status: posted( => not_void(
    # subtle cutoff: <= as_of => < as_of
    amounts = [each.amount for each in posted(uncleared) if each.day <= as_of]
    lodgements = total(amount for amount in amounts if amount > 0)
    payments = total(-amount for amount in amounts if amount < 0)
    return {"lodgements": lodgements, "payments": payments, "balance": balance + lodgements - payments}
