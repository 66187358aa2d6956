"""Stock records. A list of them is always about one product."""

from dataclasses import dataclass
from decimal import Decimal

from daybook.core.documents import Document


@dataclass(frozen=True)
class Lot(Document):
    """Units that arrived together."""

    quantity: int
    unit_cost: Decimal


@dataclass(frozen=True)
class Movement(Document):
    """Units in, or units out if the change is negative."""

    change: int
