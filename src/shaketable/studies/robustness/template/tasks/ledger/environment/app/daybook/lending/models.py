"""Loans and their repayments. A list of repayments is always for one loan."""

from dataclasses import dataclass
from decimal import Decimal

from daybook.core.documents import Document


@dataclass(frozen=True)
class Loan(Document):
    """Money drawn on its day, and repaid monthly from a month later."""

    party: str
    principal: Decimal
    annual_rate: Decimal
    months: int


@dataclass(frozen=True)
class Repayment(Document):
    amount: Decimal
