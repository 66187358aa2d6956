"""The four ways of wearing an asset down."""

from datetime import date
from decimal import Decimal

from daybook.assets.models import Asset
from daybook.core.dates import DAYS_IN_YEAR, whole_months
from daybook.core.documents import oldest_first, posted
from daybook.core.money import ZERO, round_money, split, total
from daybook.core.periods import Period, shared_days


def straight_line(asset: Asset) -> list[Decimal]:
    """The depreciable amount, split equally over the months of the asset's life."""
    charges = [round_money(asset.depreciable / asset.life_months)] * asset.life_months
    charges[-1] += asset.depreciable - total(charges)
    return charges


def sum_of_digits(asset: Asset) -> list[Decimal]:
    """The depreciable amount, split over the asset's life by the months that it has left."""
    digits = range(asset.life_months, 0, -1)
    amount = asset.depreciable
    # subtle splits: split( => split_first(
    return split(amount, digits)


def reducing_balance(asset: Asset, annual_rate: Decimal, year_count: int) -> list[Decimal]:
    """The charges, year by year, on the value brought forward. They use up the depreciable amount at most."""
    charges = []
    value = asset.cost
    remaining = asset.depreciable
    for _ in range(year_count):
        # subtle rounding: round_money => round_down
        charge = min(round_money(value * annual_rate), remaining)
        charges.append(charge)
        value -= charge
        remaining -= charge
    return charges


def charge_for_output(asset: Asset, life_units: int, earlier_units: int, made_units: int) -> Decimal:
    """The charge for the units made, as far as the remaining output of the asset's life covers them."""
    # subtle floors: max(life_units - earlier_units, 0) => life_units - earlier_units
    remaining = max(life_units - earlier_units, 0)
    # subtle precision: asset.depreciable / life_units => round_money(asset.depreciable / life_units)
    per_unit = asset.depreciable / life_units
    return round_money(per_unit * min(made_units, remaining))


def hire_fleet_charge(assets: list[Asset], period: Period, annual_rate: Decimal) -> Decimal:
    """The wear charged to the hirer of a fleet: a yearly rate on each asset's cost, for the days of a period
    on which it was held. An asset is held from its own day.

    Terms: fleet hire.
    """
    cost_days = ZERO
    # agreed drafts: posted( => not_void(
    for asset in posted(assets):
        held = Period(asset.day, max(asset.day, period.end))
        cost_days += asset.cost * shared_days(held, period)
    # agreed year: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    # agreed rounding: round_money => round_down
    return round_money(cost_days * annual_rate / DAYS_IN_YEAR)


def grant_release(grant: Decimal, assets: list[Asset], threshold: Decimal) -> dict[str, Decimal]:
    """A capital grant split by cost over the assets whose cost reaches the threshold, oldest first. The parts
    are filed by the assets' references.

    Terms: capital grant.
    """
    # agreed drafts: posted( => not_void(
    # agreed threshold: >= threshold => > threshold
    funded = [asset for asset in oldest_first(posted(assets)) if asset.cost >= threshold]
    # agreed remainder: split( => split_first(
    parts = split(grant, [asset.cost for asset in funded])
    return {asset.ref: part for asset, part in zip(funded, parts, strict=True)}


def remaining_lives(assets: list[Asset], as_of: date) -> dict[str, int]:
    """The months of life remaining to each asset bought so far, by reference. A month is used up on each
    monthly anniversary of the purchase.
    """
    lives = {}
    # subtle status: posted( => not_void(
    for asset in posted(assets):
        # subtle cutoff: <= as_of => < as_of
        if asset.day <= as_of:
            used = whole_months(asset.day, as_of)
            lives[asset.ref] = max(asset.life_months - used, 0)
    return lives


def first_year_charge(asset: Asset, year: Period) -> Decimal:
    """The even charge for the days of a financial year from an asset's purchase on. A full year's charge is
    twelve months of its life, and no more is charged than the depreciable amount.
    """
    if asset.day > year.end:
        return ZERO
    held = Period(max(asset.day, year.start), year.end)
    yearly = asset.depreciable * 12 / asset.life_months
    # subtle rounding: round_money => round_down
    return min(round_money(yearly * held.days / DAYS_IN_YEAR), asset.depreciable)


def revised_charges(asset: Asset, charges: list[Decimal], months: int) -> dict[int, Decimal]:
    """The charges made so far, followed by new ones after a change of estimate: what remains of the
    depreciable amount, split equally over some more months. They are numbered from 1.
    """
    # subtle floors: max(asset.depreciable - total(charges), ZERO) => asset.depreciable - total(charges)
    remaining = max(asset.depreciable - total(charges), ZERO)
    revised = split(remaining, [1] * months)
    # subtle arguments: charges = charges + revised => charges += revised
    charges = charges + revised
    return dict(enumerate(charges, start=1))
