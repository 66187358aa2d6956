"""Rates that change with time, and rates that change with the amount."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from daybook.core.errors import MissingRateError


@dataclass(frozen=True)
class Rate:
    day: date
    value: Decimal


@dataclass(frozen=True)
class Band:
    threshold: Decimal
    rate: Decimal


def rate_on(rates: list[Rate], day: date) -> Decimal:
    """The rate in force on a day. Raises MissingRateError if the table begins later."""
    known = [rate for rate in rates if rate.day <= day]
    if not known:
        raise MissingRateError(f"no rate is in force on {day}")
    return max(known, key=lambda rate: rate.day).value


def slices(amount: Decimal, bands: list[Band]) -> list[tuple[Decimal, Decimal]]:
    """The part of an amount inside each band that it enters, with the band's rate, highest band first."""
    parts = []
    for band in sorted(bands, key=lambda band: band.threshold, reverse=True):
        if amount > band.threshold:
            parts.append((amount - band.threshold, band.rate))
            amount = band.threshold
    return parts
