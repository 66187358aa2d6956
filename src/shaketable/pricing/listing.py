"""What a source of prices says of one model."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from shaketable.core.errors import ShaketableError
from shaketable.core.prices import Prices, Rates

WRITE_THEM = (
    "To price it yourself, give it a table under [models] with input_usd_per_mtok and output_usd_per_mtok."
)


class UnknownPrice(ShaketableError):
    """A price is missing or makes no sense, so no budget could be held to."""


@dataclass(frozen=True)
class Listing:
    prices: Prices | None  # none only where every rate is 0
    max_output_tokens: int | None = None
    context_tokens: int | None = None


def priced_today(source: str, tiers: Iterable[Rates], us_only_factor: float = 1) -> Prices | None:
    """`tiers` rise from 0. One that changes no rate is left out, and a free model gives None."""
    kept: list[Rates] = []
    for tier in tiers:
        if not kept or _amounts(tier) != _amounts(kept[-1]):
            kept.append(tier)
    amounts = [amount for tier in kept for amount in _amounts(tier)]
    if min(amounts) < 0:
        raise UnknownPrice(f"A price from {source} is negative.")
    if not any(amounts):
        return None
    today = datetime.now(UTC).date().isoformat()
    return Prices(source=source, date=today, tiers=tuple(kept), us_only_factor=us_only_factor)


def dearest(above_tokens: int, candidates: Iterable[Rates]) -> Rates:
    """Each rate at its highest among the candidates."""
    columns = zip(*map(_amounts, candidates), strict=True)
    return Rates(above_tokens=above_tokens, **dict(zip(_AMOUNTS, map(max, columns), strict=True)))


_AMOUNTS = [name for name in Rates.model_fields if name != "above_tokens"]


def _amounts(rates: Rates) -> list[float]:
    return [getattr(rates, name) for name in _AMOUNTS]
