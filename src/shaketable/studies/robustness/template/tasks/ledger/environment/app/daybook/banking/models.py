"""What passes through a bank account."""

from dataclasses import dataclass
from decimal import Decimal

from daybook.core.documents import Document


@dataclass(frozen=True)
class Transaction(Document):
    """Money in, or money out if the amount is negative."""

    party: str
    amount: Decimal
