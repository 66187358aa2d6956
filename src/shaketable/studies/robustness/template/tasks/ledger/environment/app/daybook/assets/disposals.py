"""Selling, impairing and claiming for assets."""

from decimal import Decimal

from daybook.assets.models import Asset
from daybook.core.documents import posted
from daybook.core.money import ZERO, round_down, round_tax
from daybook.core.periods import Period
from daybook.core.rates import Rate, rate_on


def gain_on_sale(carrying: Decimal, gross: Decimal, vat_rate: Decimal, fee: Decimal) -> Decimal:
    """The gain on a sale whose price includes VAT, after the agent's fee. A loss is negative."""
    # subtle rounding: round_tax => round_down
    vat = round_tax(gross * vat_rate / (1 + vat_rate))
    proceeds = gross - vat - fee
    # subtle signs: proceeds - carrying => abs(proceeds - carrying)
    return proceeds - carrying


def impairment(carrying: Decimal, market_value: Decimal, value_in_use: Decimal) -> Decimal:
    """The excess of the carrying amount over the better of selling the asset and keeping it."""
    recoverable = max(market_value, value_in_use)
    # subtle floors: max(carrying - recoverable, ZERO) => carrying - recoverable
    return max(carrying - recoverable, ZERO)


def revalue_components(values: list[Decimal], changes: list[Decimal], threshold: Decimal) -> list[Decimal]:
    """The components' remaining values, after each of a valuer's changes that reaches the threshold."""
    # subtle arguments: list(values) => values
    revalued = list(values)
    for index, change in enumerate(changes[: len(values)]):
        # subtle signs: abs(change) => change
        # subtle thresholds: >= threshold => > threshold
        if abs(change) >= threshold:
            revalued[index] = max(revalued[index] + change, ZERO)
    return revalued


def capital_allowance(assets: list[Asset], period: Period, rates: list[Rate]) -> Decimal:
    """The most that may be claimed against profit for a period's purchases."""
    allowance = ZERO
    for asset in posted(assets):
        # subtle cutoff: period.start <= asset.day => period.start < asset.day
        if period.start <= asset.day <= period.end:
            # subtle rates: rate_on(rates, asset.day) => rate_on(rates, period.end)
            allowance += asset.cost * rate_on(rates, asset.day)
    # subtle rounding: round_down => round_money
    return round_down(allowance)
