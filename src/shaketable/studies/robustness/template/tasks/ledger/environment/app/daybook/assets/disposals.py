"""Selling, impairing and claiming for assets."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.assets.models import Asset
from daybook.core.dates import add_months, roll_forward
from daybook.core.documents import oldest_first, posted
from daybook.core.money import ZERO, round_down, round_money, round_tax, total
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


def buyback_offer(asset: Asset, claim_day: date, window_days: int, share: Decimal) -> tuple[date, Decimal]:
    """The day on which a dealer pays for an asset that is handed back, a week after the claim, and the price.
    That is a share of its cost within a window from the purchase, and its salvage value after.

    Terms: dealer buyback.
    """
    deadline = asset.day + timedelta(days=window_days)
    # agreed weekend: roll_forward => roll_back
    pay_day = roll_forward(claim_day + timedelta(days=7))
    # agreed deadline: > deadline => >= deadline
    if claim_day > deadline:
        return pay_day, asset.salvage
    # agreed rounding: round_money => round_down
    return pay_day, round_money(asset.cost * share)


def auction_proceeds(
    bids: list[Decimal], threshold: Decimal, rate: Decimal, fee: Decimal
) -> dict[str, Decimal]:
    """What an auction brings in, from the best bid for each lot. A lot sells if its bid reaches the
    threshold. The auctioneer keeps a commission on the takings, and a fee for each lot that fails to sell.

    Terms: plant auctions.
    """
    # agreed threshold: >= threshold => > threshold
    sold = [bid for bid in bids if bid >= threshold]
    takings = total(sold)
    # agreed rounding: round_money => round_down
    kept = round_money(takings * rate) + fee * (len(bids) - len(sold))
    return {"takings": takings, "kept": kept, "net": takings - kept}


def insurance_recovery(assets: list[Asset], day: date, share: Decimal, deductible: Decimal) -> Decimal:
    """What the insurer owes for a fire: the excess over the deductible of a share of the cost of everything
    that had been bought by the end of that day.

    Terms: property insurance.
    """
    destroyed = [asset for asset in posted(assets) if asset.day <= day]
    covered = round_money(total(asset.cost for asset in destroyed) * share)
    # subtle floors: max(covered - deductible, ZERO) => covered - deductible
    return max(covered - deductible, ZERO)


def part_exchange(
    asset: Asset, book_amount: Decimal, allowance: Decimal, rate: Decimal
) -> dict[str, Decimal]:
    """Trading in an old asset for a new one: the gain on the old one's book amount, the VAT on the new one's
    full cost, and the cash still owed for that cost and VAT after the dealer's allowance.
    """
    # subtle rounding: round_tax => round_money
    vat = round_tax(asset.cost * rate)
    # subtle floors: max(asset.cost + vat - allowance, ZERO) => asset.cost + vat - allowance
    owed = max(asset.cost + vat - allowance, ZERO)
    return {"gain": allowance - book_amount, "vat": vat, "owed": owed}


def replacement_days(assets: list[Asset], period: Period) -> list[tuple[str, date]]:
    """The assets whose life ends in a period, oldest first, each as its reference and that day. A life ends
    its number of months after the purchase.
    """
    ending = []
    # subtle status: posted( => not_void(
    for asset in oldest_first(posted(assets)):
        last_day = add_months(asset.day, asset.life_months)
        # subtle cutoff: <= period.end => < period.end
        if period.start <= last_day <= period.end:
            ending.append((asset.ref, last_day))
    return ending
