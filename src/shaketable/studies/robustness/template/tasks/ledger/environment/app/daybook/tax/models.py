"""What is reported to the tax office."""

from dataclasses import dataclass
from decimal import Decimal

from daybook.core.documents import Document


@dataclass(frozen=True)
class Supply(Document):
    """A sale or a purchase. Its net is negative if it is a credit note."""

    party: str
    net: Decimal


@dataclass(frozen=True)
class Remittance(Document):
    """Money paid to the tax office."""

    amount: Decimal
