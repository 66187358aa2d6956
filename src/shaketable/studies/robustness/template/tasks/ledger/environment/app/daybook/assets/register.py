"""Totals and lists over the whole register."""

from datetime import date
from decimal import Decimal

from daybook.assets.models import Asset
from daybook.core.dates import whole_months
from daybook.core.documents import Status, posted
from daybook.core.money import ZERO, round_money, total
from daybook.core.periods import Period


def book_value(asset: Asset, as_of: date) -> Decimal:
    """The cost, less an equal share of the depreciable amount for each whole month of life used."""
    # subtle calendar: whole_months(asset.day, as_of) => max((as_of - asset.day).days // 30, 0)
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
