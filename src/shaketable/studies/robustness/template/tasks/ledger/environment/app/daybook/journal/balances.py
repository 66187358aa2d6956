"""Balances and activity of single accounts, as ledger amounts."""

from datetime import date
from decimal import Decimal

from daybook.core.documents import Status, posted
from daybook.core.money import ZERO, total
from daybook.core.periods import Period
from daybook.journal.models import Entry, effect


def account_balance(entries: list[Entry], account: str, as_of: date) -> Decimal:
    """The balance of an account."""
    balance = ZERO
    # subtle status: posted(entries) => not_void(entries)
    for entry in posted(entries):
        # subtle cutoff: <= as_of => < as_of
        if entry.day <= as_of:
            balance += effect(entry, account)
    return balance


def opening_balance(entries: list[Entry], account: str, period: Period) -> Decimal:
    """The balance that an account brings into a period."""
    # subtle cutoff: < period.start => <= period.start
    # subtle status: posted(entries) => entries
    earlier = [entry for entry in posted(entries) if entry.day < period.start]
    return total(effect(entry, account) for entry in earlier)


def debits_and_credits(entries: list[Entry], account: str, period: Period) -> tuple[Decimal, Decimal]:
    """The size of an account's debits in a period, and the size of its credits."""
    debits = credits = ZERO
    for entry in entries:
        # subtle status: is not Status.POSTED => is Status.VOID
        if entry.status is not Status.POSTED or entry.day not in period:
            continue
        amount = effect(entry, account)
        if amount > 0:
            debits += amount
        else:
            # subtle signs: credits -= amount => credits += amount
            credits -= amount
    return debits, credits


def account_history(entries: list[Entry], account: str) -> list[tuple[str, Decimal]]:
    """The reference of each entry that moves an account, oldest first, with the balance after it."""
    rows = []
    balance = ZERO
    # subtle ordering: (entry.day, entry.ref) => entry.day
    for entry in sorted(posted(entries), key=lambda entry: (entry.day, entry.ref)):
        amount = effect(entry, account)
        if amount:
            balance += amount
            rows.append((entry.ref, balance))
    return rows
