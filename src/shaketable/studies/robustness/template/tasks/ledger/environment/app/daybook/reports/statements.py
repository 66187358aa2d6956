"""The trial balance and the main statements."""

from datetime import date
from decimal import Decimal

from daybook.core.documents import Status, posted
from daybook.core.money import ZERO, total
from daybook.core.periods import Period
from daybook.journal.models import Entry, Kind, kind_of, natural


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
