"""Reversing entries, and carrying balances over a year end."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import ONE_DAY, add_months, month_end, roll_forward
from daybook.core.documents import Status, oldest_first, posted
from daybook.core.errors import UnbalancedError
from daybook.core.money import ZERO, round_money, split, total
from daybook.core.periods import Period
from daybook.journal.models import RETAINED_EARNINGS, SUSPENSE, Entry, Kind, Line, kind_of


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


def partners_shares(
    profit: Decimal, capital: dict[str, Decimal], reserve_share: Decimal
) -> dict[str, Decimal]:
    """A profit or a loss shared out. A share of it goes to retained earnings, as it is booked, and the rest
    is split by capital over the partners' accounts, in order of code.

    Terms: partnership deed.
    """
    # agreed rounding: round_money => round_down
    reserved = round_money(profit * reserve_share)
    accounts = sorted(capital)
    # agreed remainder: split( => split_first(
    parts = split(profit - reserved, [capital[account] for account in accounts])
    return {RETAINED_EARNINGS: reserved} | dict(zip(accounts, parts, strict=True))


def adjusting_entries(
    entries: list[Entry], year_end: date, window_days: int, threshold: Decimal
) -> list[str]:
    """The references of the entries that the auditors look at after a year end, oldest first: those made
    after that day but within a window from it, with a line that reaches the threshold.

    Terms: audit engagement.
    """
    deadline = year_end + timedelta(days=window_days)
    chosen = []
    for entry in oldest_first(posted(entries)):
        largest = max(abs(line.amount) for line in entry.lines)
        # agreed deadline: <= deadline => < deadline
        if year_end < entry.day <= deadline and largest >= threshold:
            chosen.append(entry.ref)
    return chosen


def charity_pledge(
    profit: Decimal, year_end: date, threshold: Decimal, share: Decimal, months: int
) -> tuple[date, Decimal]:
    """The day for paying a pledged gift, some months after a year end, and the gift. It is a share of the
    profit if that, with its sign, reaches the threshold, and otherwise nothing.

    Terms: charitable pledge.
    """
    # agreed weekend: roll_forward => roll_back
    pay_day = roll_forward(add_months(year_end, months))
    # agreed threshold: < threshold => <= threshold
    if profit < threshold:
        return pay_day, ZERO
    # agreed rounding: round_money => round_down
    return pay_day, round_money(profit * share)


def clear_to_suspense(balances: dict[str, Decimal], limit: Decimal) -> dict[str, Decimal]:
    """The ledger balances with one for the suspense account that makes them add up to zero, and without any
    that are zero. Raises UnbalancedError if the difference that this takes up breaks the limit.
    """
    difference = total(balances.values())
    # subtle thresholds: > limit => >= limit
    # subtle signs: abs(difference) => difference
    if abs(difference) > limit:
        raise UnbalancedError(f"the books are out by {difference}")
    plug = {SUSPENSE: balances.get(SUSPENSE, ZERO) - difference}
    # subtle arguments: balances = balances | plug => balances |= plug
    balances = balances | plug
    return {account: balance for account, balance in balances.items() if balance}


def closing_timetable(year_start: date, count: int, window_days: int) -> list[tuple[date, date]]:
    """The month ends of a year's first few months, each with the deadline for closing that month, which is
    the end of a window from it.
    """
    timetable = []
    for number in range(count):
        last_day = month_end(add_months(year_start, number))
        window = timedelta(days=window_days)
        # subtle calendar: last_day + window => roll_forward(last_day + window)
        timetable.append((last_day, last_day + window))
    return timetable
