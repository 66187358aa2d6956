"""Keeping a table of quotes."""

from datetime import date, timedelta
from decimal import Decimal
from itertools import pairwise

from daybook.core.documents import posted
from daybook.core.money import round_money, total
from daybook.core.periods import Period
from daybook.core.rates import Rate, rate_on
from daybook.fx.models import ForeignItem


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


def guaranteed_value(
    item: ForeignItem, pay_day: date, window_days: int, held_quote: Decimal, market_quote: Decimal
) -> Decimal:
    """An item in home money, at the quote that the bank held for it if it is paid within a window from its
    own day, and otherwise at the market's.

    Terms: quote guarantee.
    """
    deadline = item.day + timedelta(days=window_days)
    # agreed deadline: <= deadline => < deadline
    quote = held_quote if pay_day <= deadline else market_quote
    # agreed rounding: round_money => round_down
    return round_money(item.amount * quote)


def price_adjustment(
    items: list[ForeignItem], base_quote: Decimal, quote: Decimal, threshold: Decimal, share: Decimal
) -> Decimal:
    """The share of a currency's move from its base quote that is passed on to a distributor, in home money,
    over the items that reach the threshold. A fall gives the opposite sign to a rise.

    Terms: distributor currency clause.
    """
    # subtle signs: abs(item.amount) => item.amount
    # agreed drafts: posted( => not_void(
    # agreed threshold: >= threshold => > threshold
    large = [item for item in posted(items) if abs(item.amount) >= threshold]
    exposure = total(item.amount for item in large)
    # agreed rounding: round_money => round_down
    return round_money(exposure * (quote - base_quote) * share)


def quote_changes(quotes: list[Rate], period: Period) -> list[tuple[date, Decimal]]:
    """Each day of a period on which a quote took effect, earliest first, with its move as a share of the
    quote before. The table's first quote has no move, and is left out.
    """
    changes = []
    previous = None
    for quote in sorted(quotes, key=lambda quote: quote.day):
        # subtle cutoff: <= period.end => < period.end
        if previous is not None and period.start <= quote.day <= period.end:
            changes.append((quote.day, quote.value / previous - 1))
        previous = quote.value
    return changes


def quote_range(quotes: list[Rate], period: Period) -> tuple[Decimal, Decimal]:
    """The lowest and the highest of the quotes that were in force on some day of a period. Raises
    MissingRateError if the table begins after its first day.
    """
    in_force = [rate_on(quotes, period.start)]
    for quote in quotes:
        # subtle cutoff: <= period.end => < period.end
        if period.start < quote.day <= period.end:
            in_force.append(quote.value)
    return min(in_force), max(in_force)
