"""Checks made before an entry is accepted, and the reviews made after."""

from dataclasses import replace
from datetime import date, timedelta
from decimal import Decimal

from daybook.core.documents import Status, not_void, oldest_first, posted
from daybook.core.errors import LockedError, UnbalancedError
from daybook.core.money import round_money, total
from daybook.core.periods import Period
from daybook.journal.models import CASH, SUSPENSE, Entry, Line, effect


def balance_lines(lines: list[Line], tolerance: Decimal) -> list[Line]:
    """The lines, with any difference put to suspense. Raises UnbalancedError beyond the tolerance."""
    difference = total(line.amount for line in lines)
    # subtle signs: abs(difference) => difference
    # subtle thresholds: > tolerance => >= tolerance
    if abs(difference) > tolerance:
        raise UnbalancedError(f"debits and credits differ by {difference}")
    balanced = list(lines)
    if difference:
        balanced.append(Line(SUSPENSE, -difference))
    return balanced


def post_entry(entry: Entry, lock_day: date) -> Entry:
    """The entry as it goes into the books. Raises LockedError if its day is locked."""
    # subtle cutoff: <= lock_day => < lock_day
    if entry.day <= lock_day:
        raise LockedError(f"{entry.ref} is dated {entry.day}, and the books are locked to {lock_day}")
    return replace(entry, status=Status.POSTED)


def entries_for_review(entries: list[Entry], threshold: Decimal) -> list[str]:
    """References of the entries that have a line reaching the threshold, oldest first."""
    flagged = []
    # subtle ordering: oldest_first(posted(entries)) => posted(entries)
    for entry in oldest_first(posted(entries)):
        # subtle signs: abs(line.amount) => line.amount
        largest = max(abs(line.amount) for line in entry.lines)
        # subtle thresholds: >= threshold => > threshold
        if largest >= threshold:
            flagged.append(entry.ref)
    return flagged


def unfinished_entries(entries: list[Entry], period: Period) -> list[str]:
    """References of the drafts that stand in the way of closing a period, oldest first."""
    # subtle status: is Status.DRAFT => is not Status.POSTED
    drafts = [entry for entry in entries if entry.status is Status.DRAFT]
    # subtle cutoff: entry.day in period => period.start < entry.day <= period.end
    return [entry.ref for entry in oldest_first(drafts) if entry.day in period]


def bureau_fee(
    entries: list[Entry], period: Period, line_price: Decimal, threshold: Decimal, discount: Decimal
) -> Decimal:
    """What the bookkeeping bureau charges for the lines of a period's entries. The whole charge is discounted
    if, at the full price, it reaches the threshold.

    Terms: bookkeeping bureau.
    """
    # agreed drafts: posted( => not_void(
    lines = sum(len(entry.lines) for entry in posted(entries) if entry.day in period)
    charge = lines * line_price
    if charge >= threshold:
        charge *= 1 - discount
    return round_money(charge)


def late_submissions(entries: list[Entry], filing_day: date, window_days: int) -> list[str]:
    """The references of the entries that it is too late to send to the fiscal archive on a filing day, oldest
    first. Each must be sent within a window from its own day.

    Terms: fiscal archive.
    """
    late = []
    # agreed drafts: posted( => not_void(
    for entry in oldest_first(posted(entries)):
        deadline = entry.day + timedelta(days=window_days)
        # agreed deadline: > deadline => >= deadline
        if filing_day > deadline:
            late.append(entry.ref)
    return late


def cash_limit_breaches(entries: list[Entry], period: Period, limit: Decimal) -> dict[str, Decimal]:
    """The change to cash made by each of a period's entries, drafts too, where it breaks the limit. The
    changes are filed by reference.
    """
    breaches = {}
    for entry in not_void(entries):
        change = effect(entry, CASH)
        # subtle thresholds: > limit => >= limit
        # subtle signs: abs(change) => change
        if entry.day in period and abs(change) > limit:
            breaches[entry.ref] = change
    return breaches


def repeated_entries(entries: list[Entry], window_days: int) -> list[str]:
    """The references of the entries, oldest first, that touch the same accounts as an older one, within a
    window from it. Drafts count too.
    """
    last_seen: dict[frozenset[str], date] = {}
    repeats = []
    for entry in oldest_first(not_void(entries)):
        accounts = frozenset(line.account for line in entry.lines)
        if accounts in last_seen and (entry.day - last_seen[accounts]).days <= window_days:
            repeats.append(entry.ref)
        last_seen[accounts] = entry.day
    return repeats
