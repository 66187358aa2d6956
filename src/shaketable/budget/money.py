"""The ledger counts whole billionths of a dollar, so that its sums are exact."""

import math

from shaketable.core.budget import MAX_USD

_PER_USD = 10**9


def to_nano(usd: float) -> int:
    """Rounds up, once the noise of floating point is gone."""
    return math.ceil(round(min(usd, MAX_USD) * _PER_USD, 3))


def to_usd(nano: int) -> float:
    return nano / _PER_USD
