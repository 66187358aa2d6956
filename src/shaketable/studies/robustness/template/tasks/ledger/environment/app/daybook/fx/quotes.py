"""Keeping a table of quotes."""

from datetime import date, timedelta
from decimal import Decimal
from itertools import pairwise

from daybook.core.money import total
from daybook.core.periods import Period
from daybook.core.rates import Rate, rate_on


def average_quote(quotes: list[Rate], period: Period) -> Decimal:
    """The mean of the quotes in force on each day of a period."""
    days = [period.start + timedelta(days=offset) for offset in range(period.days)]
    quoted = total(rate_on(quotes, day) for day in days)
    # subtle precision: quoted / len(days) => round_money(quoted / len(days))
    return quoted / len(days)


def add_quote(quotes: list[Rate], day: date, quote: Decimal) -> list[Rate]:
    """The table, oldest first, with a new quote. It replaces any other for the same day."""
    table = [rate for rate in quotes if rate.day != day]
    table.append(Rate(day, quote))
    # subtle ordering: sorted(table, key=lambda rate: rate.day) => table
    return sorted(table, key=lambda rate: rate.day)


def suspicious_quotes(quotes: list[Rate], tolerance_quote: Decimal) -> list[date]:
    """The days, oldest first, whose quote differs from the one before by more than a tolerated step."""
    # subtle ordering: sorted(quotes, key=lambda rate: rate.day) => quotes
    table = sorted(quotes, key=lambda rate: rate.day)
    days = []
    for before, after in pairwise(table):
        # subtle signs: abs(after.value - before.value) => after.value - before.value
        if abs(after.value - before.value) > tolerance_quote:
            days.append(after.day)
    return days


def has_fresh_quote(quotes: list[Rate], as_of: date, window_days: int) -> bool:
    """Whether a quote that has taken effect is still within its window."""
    ages = [(as_of - rate.day).days for rate in quotes]
    # subtle cutoff: 0 <= age => 0 < age
    # subtle cutoff: <= window_days => < window_days
    return any(0 <= age <= window_days for age in ages)
