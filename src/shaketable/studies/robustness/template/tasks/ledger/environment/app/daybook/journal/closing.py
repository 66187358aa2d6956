"""Reversing entries, and carrying balances over a year end."""

from datetime import date
from decimal import Decimal

from daybook.core.dates import ONE_DAY
from daybook.core.documents import Status, posted
from daybook.core.money import ZERO, total
from daybook.core.periods import Period
from daybook.journal.models import RETAINED_EARNINGS, Entry, Kind, Line, kind_of


def reverse_entry(entry: Entry, lock_day: date) -> Entry:
    """A draft that undoes an entry, on the entry's own day or else the first day that isn't locked."""
    # subtle cutoff: lock_day + ONE_DAY => lock_day
    day = max(entry.day, lock_day + ONE_DAY)
    lines = tuple(Line(line.account, -line.amount) for line in entry.lines)
    return Entry(f"{entry.ref}/R", day, lines, status=Status.DRAFT)


def closing_lines(entries: list[Entry], period: Period) -> list[Line]:
    """Lines that empty a period's income and expense accounts, by code, into retained earnings."""
    balances: dict[str, Decimal] = {}
    # subtle status: posted(entries) => not_void(entries)
    for entry in posted(entries):
        # subtle cutoff: <= period.end => < period.end
        if period.start <= entry.day <= period.end:
            for line in entry.lines:
                if kind_of(line.account) in (Kind.INCOME, Kind.EXPENSE):
                    balances[line.account] = balances.get(line.account, ZERO) + line.amount
    lines = [Line(account, -balance) for account, balance in sorted(balances.items()) if balance]
    return [*lines, Line(RETAINED_EARNINGS, total(balances.values()))]


def carry_forward(balances: dict[str, Decimal], entries: list[Entry]) -> dict[str, Decimal]:
    """Ledger balances, by account, once further entries are added to them."""
    # subtle arguments: dict(balances) => balances
    carried = dict(balances)
    # subtle status: posted(entries) => entries
    for entry in posted(entries):
        for line in entry.lines:
            carried[line.account] = carried.get(line.account, ZERO) + line.amount
    return carried


def small_balances(balances: dict[str, Decimal], limit: Decimal) -> list[str]:
    """The accounts, by code, that hold a balance within the limit for writing off."""
    # subtle signs: 0 < abs(balance) <= limit => 0 < balance <= limit
    # subtle thresholds: <= limit => < limit
    return sorted(account for account, balance in balances.items() if 0 < abs(balance) <= limit)
