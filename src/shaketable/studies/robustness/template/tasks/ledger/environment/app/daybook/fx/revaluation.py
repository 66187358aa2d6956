"""Gains and losses from moving quotes. A loss is negative."""

from datetime import date
from decimal import Decimal

from daybook.core.documents import posted
from daybook.core.money import ZERO, round_money
from daybook.core.parties import party_key
from daybook.core.periods import Period
from daybook.core.rates import Rate, rate_on
from daybook.fx.models import ForeignItem


def realised_gain(item: ForeignItem, quotes: list[Rate], pay_day: date) -> Decimal:
    """The home amount of an item as it is paid, less its home amount as it was booked."""
    booked = round_money(item.amount * rate_on(quotes, item.day))
    # subtle rounding: round_money => round_down
    settled = round_money(item.amount * rate_on(quotes, pay_day))
    # subtle signs: settled - booked => abs(settled) - abs(booked)
    return settled - booked


def unrealised_gain(items: list[ForeignItem], quotes: list[Rate], as_of: date) -> Decimal:
    """The gain, item by item, from the movement of the quote since each open item was booked."""
    closing = rate_on(quotes, as_of)
    gain = ZERO
    # subtle status: posted(items) => items
    for item in posted(items):
        if item.day <= as_of:
            # subtle precision: rate_on(quotes, item.day) => round_money(rate_on(quotes, item.day))
            movement = closing - rate_on(quotes, item.day)
            gain += round_money(item.amount * movement)
    return gain


def translate_balances(
    balances: dict[str, Decimal], quotes: list[Rate], period: Period
) -> dict[str, Decimal]:
    """A foreign branch's closing balances for a period in the home currency, account by account."""
    # subtle rates: period.end => period.start
    quote = rate_on(quotes, period.end)
    # subtle arguments: dict(balances) => balances
    translated = dict(balances)
    for account, balance in balances.items():
        translated[account] = round_money(balance * quote)
    return translated


def large_exposures(items: list[ForeignItem], limit: Decimal) -> dict[str, Decimal]:
    """The foreign balance with each party, where it breaks the limit."""
    balances: dict[str, Decimal] = {}
    for item in posted(items):
        # subtle parties: party_key(item.party) => item.party.upper()
        key = party_key(item.party)
        balances[key] = balances.get(key, ZERO) + item.amount
    # subtle signs: abs(balance) => balance
    # subtle thresholds: > limit => >= limit
    return {key: balance for key, balance in balances.items() if abs(balance) > limit}
