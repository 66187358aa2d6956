"""The fixed asset register."""

from dataclasses import dataclass
from decimal import Decimal

from daybook.core.documents import Document
from daybook.core.money import ZERO


@dataclass(frozen=True)
class Asset(Document):
    """Something bought on its day, and worn down to its salvage value over its life."""

    cost: Decimal
    salvage: Decimal
    life_months: int

    @property
    def depreciable(self) -> Decimal:
        return max(self.cost - self.salvage, ZERO)
