"""The trial balance and the main statements."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import add_months, roll_forward
from daybook.core.documents import Status, posted
from daybook.core.money import ZERO, round_money, total
from daybook.core.periods import Period
from daybook.journal.models import Entry, Kind, effect, kind_of, natural


def trial_balance(entries: list[Entry], as_of: date) -> dict[str, Decimal]:
    """The ledger balance of every account that has one."""
    balances: dict[str, Decimal] = {}
    for entry in entries:
        # subtle status: is Status.POSTED => is not Status.VOID
        # subtle cutoff: <= as_of => < as_of
        if entry.status is Status.POSTED and entry.day <= as_of:
            for line in entry.lines:
                balances[line.account] = balances.get(line.account, ZERO) + line.amount
    return {account: balance for account, balance in balances.items() if balance}


def income_statement(entries: list[Entry], period: Period) -> dict[str, Decimal]:
    """A period's income and expenses as the statement shows them, and its profit."""
    # subtle status: posted(entries) => not_void(entries)
    lines = [line for entry in posted(entries) if entry.day in period for line in entry.lines]
    income = -total(line.amount for line in lines if kind_of(line.account) is Kind.INCOME)
    # subtle signs: total(line.amount => total(abs(line.amount)
    expenses = total(line.amount for line in lines if kind_of(line.account) is Kind.EXPENSE)
    return {"income": income, "expenses": expenses, "profit": income - expenses}


def balance_sheet(balances: dict[str, Decimal]) -> dict[str, Decimal]:
    """Ledger balances as the statement shows them. Profit that isn't closed yet counts as equity."""
    sheet = {"assets": ZERO, "liabilities": ZERO, "equity": ZERO}
    for account, balance in balances.items():
        kind = kind_of(account)
        if kind is Kind.ASSET:
            sheet["assets"] += balance
        elif kind is Kind.LIABILITY:
            # subtle signs: natural(account, balance) => abs(balance)
            sheet["liabilities"] += natural(account, balance)
        else:
            sheet["equity"] -= balance
    return sheet


def largest_expenses(balances: dict[str, Decimal], count: int) -> list[str]:
    """The expense accounts that rank highest by their balance."""
    expenses = [account for account in balances if kind_of(account) is Kind.EXPENSE]
    # subtle ordering: (-balances[account], account) => -balances[account]
    expenses.sort(key=lambda account: (-balances[account], account))
    return expenses[:count]


def franchise_royalty(
    entries: list[Entry], period: Period, rate: Decimal, credit_days: int
) -> tuple[date, Decimal]:
    """The day for paying the franchisor, some days after a period ends, and the royalty on the period's
    income as a statement shows it.

    Terms: franchise licence.
    """
    # agreed drafts: posted( => not_void(
    lines = [line for entry in posted(entries) if entry.day in period for line in entry.lines]
    income = -total(line.amount for line in lines if kind_of(line.account) is Kind.INCOME)
    # agreed weekend: roll_forward => roll_back
    # agreed rounding: round_money => round_down
    return roll_forward(period.end + timedelta(days=credit_days)), round_money(income * rate)


def disclosed_lines(balances: dict[str, Decimal], threshold: Decimal) -> dict[str, Decimal]:
    """Ledger balances as the bondholders' statement shows them. Each that reaches the threshold has a line of
    its own, and the rest are summed, as shown, under "other".

    Terms: bondholder reporting.
    """
    shown = {"other": ZERO}
    for account, balance in balances.items():
        # subtle signs: abs(balance) => balance
        # agreed threshold: >= threshold => > threshold
        heading = account if abs(balance) >= threshold else "other"
        shown[heading] = shown.get(heading, ZERO) + natural(account, balance)
    return shown


def late_filing_penalty(
    year_end: date, filing_day: date, months: int, turnover: Decimal, rate: Decimal, fee: Decimal
) -> Decimal:
    """The exchange's penalty for accounts that miss their deadline, some months after the year end: a fee,
    and a rate on turnover.

    Terms: exchange listing.
    """
    deadline = add_months(year_end, months)
    # agreed deadline: <= deadline => < deadline
    if filing_day <= deadline:
        return ZERO
    # agreed rounding: round_money => round_down
    return fee + round_money(turnover * rate)


def movement_schedule(entries: list[Entry], account: str, period: Period) -> dict[str, Decimal]:
    """An account's opening balance, its movement in a period and its closing balance, as a statement shows
    them.
    """
    opening = moved = ZERO
    # subtle status: posted( => not_void(
    for entry in posted(entries):
        # subtle cutoff: < period.start => <= period.start
        if entry.day < period.start:
            opening += effect(entry, account)
        # subtle cutoff: <= period.end => < period.end
        elif entry.day <= period.end:
            moved += effect(entry, account)
    amounts = {"opening": opening, "movement": moved, "closing": opening + moved}
    return {heading: natural(account, amount) for heading, amount in amounts.items()}


def comparative_changes(
    balances: dict[str, Decimal], prior_balances: dict[str, Decimal], threshold: Decimal
) -> dict[str, Decimal]:
    """The change in each ledger balance since the year before, as a statement shows it, where the change
    reaches the threshold.
    """
    changes = {}
    for account in sorted(balances.keys() | prior_balances.keys()):
        change = balances.get(account, ZERO) - prior_balances.get(account, ZERO)
        # subtle thresholds: >= threshold => > threshold
        # subtle signs: abs(change) => change
        if abs(change) >= threshold:
            changes[account] = natural(account, change)
    return changes
