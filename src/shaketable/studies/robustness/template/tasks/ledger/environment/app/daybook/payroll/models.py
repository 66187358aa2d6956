"""Staff, their time and their pay."""

from dataclasses import dataclass
from decimal import Decimal

from daybook.core.documents import Document
from daybook.core.periods import Period


@dataclass(frozen=True)
class Employee:
    party: str
    salary: Decimal
    employed: Period


@dataclass(frozen=True)
class Shift(Document):
    party: str
    hours: Decimal


@dataclass(frozen=True)
class Payslip(Document):
    party: str
    gross: Decimal
