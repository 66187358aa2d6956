"""Documents in a foreign currency. A list of them is always in one currency."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from daybook.core.documents import Document


@dataclass(frozen=True)
class ForeignItem(Document):
    """Foreign money that is owed to the company, or by it if the amount is negative."""

    party: str
    amount: Decimal


@dataclass(frozen=True)
class Forward(Document):
    """A contract to sell foreign money at an agreed quote."""

    amount: Decimal
    quote: Decimal
    due: date
