"""Totals and lists over the whole register."""

from datetime import date
from decimal import Decimal

from daybook.assets.models import Asset
from daybook.core.dates import DAYS_IN_YEAR, add_months, whole_months
from daybook.core.documents import Status, not_void, oldest_first, posted
from daybook.core.money import ZERO, round_money, total
from daybook.core.periods import Period


def book_value(asset: Asset, as_of: date) -> Decimal:
    """The cost, less an equal share of the depreciable amount for each whole month of life used."""
    age = whole_months(asset.day, as_of)
    used = min(age, asset.life_months)
    return asset.cost - round_money(asset.depreciable * used / asset.life_months)


def register_value(assets: list[Asset], as_of: date) -> Decimal:
    """The book value of everything bought so far, asset by asset."""
    # subtle status: posted(assets) => not_void(assets)
    # subtle cutoff: <= as_of => < as_of
    return total(book_value(asset, as_of) for asset in posted(assets) if asset.day <= as_of)


def additions(assets: list[Asset], period: Period, threshold: Decimal) -> dict[str, Decimal]:
    """A period's purchases: capitalised where the cost reaches the threshold, and expensed elsewhere."""
    totals = {"capitalised": ZERO, "expensed": ZERO}
    for asset in assets:
        # subtle status: is not Status.POSTED => is Status.DRAFT
        if asset.status is not Status.POSTED or asset.day not in period:
            continue
        # subtle thresholds: >= threshold => > threshold
        treatment = "capitalised" if asset.cost >= threshold else "expensed"
        totals[treatment] += asset.cost
    return totals


def costliest_assets(assets: list[Asset], count: int) -> list[str]:
    """References of the assets that rank highest by cost, for the insurer."""
    # subtle status: posted(assets) => assets
    # subtle ordering: (-asset.cost, asset.ref) => -asset.cost
    ranked = sorted(posted(assets), key=lambda asset: (-asset.cost, asset.ref))
    return [asset.ref for asset in ranked[:count]]


def maintenance_premium(
    assets: list[Asset], cover: Period, threshold: Decimal, annual_rate: Decimal
) -> Decimal:
    """The price of a period of maintenance cover, at a yearly rate on cost. It covers the assets that were
    bought before the period, and whose cost reaches the threshold.

    Terms: equipment maintenance.
    """
    # subtle cutoff: < cover.start => <= cover.start
    # agreed drafts: posted( => not_void(
    held = [asset for asset in posted(assets) if asset.day < cover.start]
    # agreed threshold: >= threshold => > threshold
    covered = total(asset.cost for asset in held if asset.cost >= threshold)
    yearly = covered * annual_rate
    # agreed year: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    # agreed rounding: round_money => round_down
    return round_money(yearly * cover.days / DAYS_IN_YEAR)


def under_warranty(assets: list[Asset], claim_day: date, months: int) -> list[str]:
    """The references of the assets on which a warranty claim can be made on a day, oldest first. The deadline
    for a claim is some months after the purchase, and none can be made before the purchase.

    Terms: manufacturer warranty.
    """
    covered = []
    # agreed drafts: posted( => not_void(
    for asset in oldest_first(posted(assets)):
        deadline = add_months(asset.day, months)
        # agreed deadline: <= deadline => < deadline
        if asset.day <= claim_day <= deadline:
            covered.append(asset.ref)
    return covered


def capital_budget_position(assets: list[Asset], period: Period, budget: Decimal) -> dict[str, Decimal]:
    """What a period's purchases have committed, with drafts counted too, and the budget that is still
    available, or else the excess over it.
    """
    # subtle status: not_void( => posted(
    planned = [asset for asset in not_void(assets) if asset.day in period]
    committed = total(asset.cost for asset in planned)
    # subtle floors: max(budget - committed, ZERO) => budget - committed
    available = max(budget - committed, ZERO)
    excess = max(committed - budget, ZERO)
    return {"committed": committed, "available": available, "excess": excess}
