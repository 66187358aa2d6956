"""Agreements with customers."""

from dataclasses import dataclass
from decimal import Decimal

from daybook.core.documents import Document
from daybook.core.periods import Period


@dataclass(frozen=True)
class Contract(Document):
    """A service that is signed for on its day, and delivered evenly over its term."""

    party: str
    amount: Decimal
    term: Period


@dataclass(frozen=True)
class Sale(Document):
    """A sale made by a member of staff, or a return if the amount is negative."""

    party: str
    amount: Decimal
