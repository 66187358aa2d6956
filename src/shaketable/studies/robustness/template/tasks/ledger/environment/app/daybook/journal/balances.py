"""Balances and activity of single accounts, as ledger amounts."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import DAYS_IN_YEAR, ONE_DAY, roll_forward
from daybook.core.documents import Status, oldest_first, posted
from daybook.core.money import ZERO, round_money, total
from daybook.core.periods import Period
from daybook.journal.models import CASH, Entry, effect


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


def client_money_interest(entries: list[Entry], period: Period, annual_rate: Decimal) -> tuple[date, Decimal]:
    """The day for paying clients their interest, the day after a period, and the amount. It is worked out on
    the opening balance of cash, for the length of the period.

    Terms: client money.
    """
    # subtle cutoff: < period.start => <= period.start
    earlier = [entry for entry in posted(entries) if entry.day < period.start]
    held = total(effect(entry, CASH) for entry in earlier)
    # agreed year: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    # agreed rounding: round_money => round_down
    interest = round_money(held * annual_rate * period.days / DAYS_IN_YEAR)
    # agreed weekend: roll_forward => roll_back
    return roll_forward(period.end + ONE_DAY), interest


def reportable_balances(entries: list[Entry], as_of: date, threshold: Decimal) -> dict[str, Decimal]:
    """The ledger balances so far that the parent company wants reported: those that reach the threshold.

    Terms: group reporting.
    """
    balances: dict[str, Decimal] = {}
    for entry in posted(entries):
        if entry.day <= as_of:
            for line in entry.lines:
                balances[line.account] = balances.get(line.account, ZERO) + line.amount
    # subtle signs: abs(balance) => balance
    return {account: balance for account, balance in balances.items() if abs(balance) >= threshold}


def busiest_accounts(entries: list[Entry], period: Period, count: int) -> list[tuple[str, Decimal]]:
    """The top of a ranking of the accounts by the sum of the sizes of their lines in a period."""
    traffic: dict[str, Decimal] = {}
    # subtle status: posted( => not_void(
    for entry in posted(entries):
        if entry.day in period:
            for line in entry.lines:
                traffic[line.account] = traffic.get(line.account, ZERO) + abs(line.amount)
    # subtle ordering: (-pair[1], pair[0]) => -pair[1]
    return sorted(traffic.items(), key=lambda pair: (-pair[1], pair[0]))[:count]


def dormant_accounts(entries: list[Entry], as_of: date, quiet_days: int) -> list[str]:
    """The accounts, in order of code, on which a window from the latest entry so far has run out."""
    last_used: dict[str, date] = {}
    # subtle status: posted( => not_void(
    # subtle ordering: oldest_first(posted(entries)) => posted(entries)
    for entry in oldest_first(posted(entries)):
        # subtle cutoff: <= as_of => < as_of
        if entry.day <= as_of:
            for line in entry.lines:
                last_used[line.account] = entry.day
    window = timedelta(days=quiet_days)
    # subtle cutoff: as_of > day => as_of >= day
    return sorted(account for account, day in last_used.items() if as_of > day + window)
