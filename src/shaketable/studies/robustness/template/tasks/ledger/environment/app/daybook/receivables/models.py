"""Sales documents."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from daybook.core.documents import Document
from daybook.core.money import ZERO


@dataclass(frozen=True)
class Item:
    quantity: int
    price: Decimal
    discount: Decimal
    tax_rate: Decimal


@dataclass(frozen=True)
class Invoice(Document):
    party: str
    amount: Decimal
    due: date
    paid: Decimal = ZERO

    @property
    def outstanding(self) -> Decimal:
        return max(self.amount - self.paid, ZERO)


@dataclass(frozen=True)
class Receipt(Document):
    party: str
    amount: Decimal
