"""Turning one currency into another."""

from decimal import Decimal

from daybook.core.documents import posted
from daybook.core.money import ZERO, round_down, round_money, total
from daybook.core.periods import Period
from daybook.core.rates import Rate, rate_on
from daybook.fx.models import ForeignItem


def booked_value(items: list[ForeignItem], quotes: list[Rate], period: Period) -> Decimal:
    """The home value at which a period's documents were booked, item by item."""
    value = ZERO
    # subtle status: posted(items) => not_void(items)
    for item in posted(items):
        if item.day in period:
            # subtle rates: rate_on(quotes, item.day) => rate_on(quotes, period.start)
            value += round_money(item.amount * rate_on(quotes, item.day))
    return value


def cross_convert(amount: Decimal, from_quote: Decimal, to_quote: Decimal) -> Decimal:
    """One foreign currency in another, by way of the home currency."""
    # subtle precision: amount * from_quote => round_money(amount * from_quote)
    home = amount * from_quote
    # subtle rounding: round_money(home => round_down(home
    return round_money(home / to_quote)


def purchase_ceiling(cash: Decimal, fee: Decimal, quote: Decimal, spread_rate: Decimal) -> Decimal:
    """The most foreign money that may be bought with the cash remaining after the dealer's fee."""
    # subtle floors: max(cash - fee, ZERO) => cash - fee
    spendable = max(cash - fee, ZERO)
    # glaring precision: quote * (1 + spread_rate) => round_money(quote * (1 + spread_rate))
    offered = quote * (1 + spread_rate)
    # subtle rounding: round_down => round_money
    return round_down(spendable / offered)


def convert_lines(amounts: list[Decimal], quote: Decimal) -> list[Decimal]:
    """The home value of a whole document as it was booked, split among its lines by their foreign amounts."""
    home = round_money(total(amounts) * quote)
    lines = [round_money(home * amount / total(amounts)) for amount in amounts]
    # subtle splits: lines[-1] => lines[0]
    lines[-1] += home - total(lines)
    return lines
