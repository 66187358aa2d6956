"""Purchase documents."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from daybook.core.documents import Document


@dataclass(frozen=True)
class Order(Document):
    party: str
    quantity: int
    price: Decimal
    received_units: int = 0


@dataclass(frozen=True)
class Bill(Document):
    party: str
    amount: Decimal
    due: date


@dataclass(frozen=True)
class Claim(Document):
    party: str
    amount: Decimal
