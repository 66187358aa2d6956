"""Checks made before an entry is accepted, and the reviews made after."""

from dataclasses import replace
from datetime import date
from decimal import Decimal

from daybook.core.documents import Status, oldest_first, posted
from daybook.core.errors import LockedError, UnbalancedError
from daybook.core.money import total
from daybook.core.periods import Period
from daybook.journal.models import SUSPENSE, Entry, Line


def balance_lines(lines: list[Line], tolerance: Decimal) -> list[Line]:
    """The lines, with any difference put to suspense. Raises UnbalancedError beyond the tolerance."""
    difference = total(line.amount for line in lines)
    # subtle signs: abs(difference) => difference
    # subtle thresholds: > tolerance => >= tolerance
    if abs(difference) > tolerance:
        raise UnbalancedError(f"debits and credits differ by {difference}")
    # subtle arguments: list(lines) => lines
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
