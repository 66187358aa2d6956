"""Entries, and the chart of accounts. The first digit of an account's code gives its kind."""

from dataclasses import dataclass
from decimal import Decimal
from enum import Enum

from daybook.core.documents import Document
from daybook.core.money import total


class Kind(Enum):
    ASSET = "1"
    LIABILITY = "2"
    EQUITY = "3"
    INCOME = "4"
    EXPENSE = "5"


CASH = "1000"
PREPAYMENTS = "1400"
SUSPENSE = "1900"
ACCRUALS = "2300"
RETAINED_EARNINGS = "3100"


@dataclass(frozen=True)
class Line:
    account: str
    amount: Decimal


@dataclass(frozen=True)
class Entry(Document):
    lines: tuple[Line, ...]


def kind_of(account: str) -> Kind:
    """The kind of account that a code stands for."""
    return Kind(account[0])


def natural(account: str, balance: Decimal) -> Decimal:
    """A balance with the sign that a reader of the accounts expects."""
    return balance if kind_of(account) in (Kind.ASSET, Kind.EXPENSE) else -balance


def effect(entry: Entry, account: str) -> Decimal:
    """What one entry does to one account, as a ledger amount."""
    return total(line.amount for line in entry.lines if line.account == account)
