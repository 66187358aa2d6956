"""Adding, rounding and splitting amounts of money."""

from collections.abc import Iterable, Sequence
from decimal import ROUND_DOWN, ROUND_HALF_EVEN, ROUND_HALF_UP, Decimal

ZERO = Decimal("0.00")
CENT = Decimal("0.01")
_NOISE = Decimal("1e-12")


def _to_cents(amount: Decimal, mode: str) -> Decimal:
    # A third of 3.00 comes out as 0.99999..., which must not round down to 0.99.
    return amount.quantize(_NOISE).quantize(CENT, rounding=mode)


def round_money(amount: Decimal) -> Decimal:
    """To the nearest cent, and a half to the even cent."""
    return _to_cents(amount, ROUND_HALF_EVEN)


def round_tax(amount: Decimal) -> Decimal:
    """To the nearest cent, and a half away from zero."""
    return _to_cents(amount, ROUND_HALF_UP)


def round_down(amount: Decimal) -> Decimal:
    """To a whole cent, towards zero."""
    return _to_cents(amount, ROUND_DOWN)


def total(amounts: Iterable[Decimal]) -> Decimal:
    """The sum, which is a Decimal even when there is nothing to add."""
    return sum(amounts, ZERO)


def split(amount: Decimal, weights: Sequence[Decimal | int]) -> list[Decimal]:
    """One part for each weight, in proportion. No weights give no parts."""
    whole = sum(weights)
    parts = [round_money(amount * weight / whole) for weight in weights]
    if parts:
        parts[-1] += amount - total(parts)
    return parts


def split_first(amount: Decimal, weights: Sequence[Decimal | int]) -> list[Decimal]:
    """The same, for agreements under which the first part takes up the difference."""
    return split(amount, weights[::-1])[::-1]
