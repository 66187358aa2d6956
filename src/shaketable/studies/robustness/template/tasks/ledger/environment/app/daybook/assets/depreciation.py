"""The four ways of wearing an asset down."""

from decimal import Decimal

from daybook.assets.models import Asset
from daybook.core.money import round_money, split, total


def straight_line(asset: Asset) -> list[Decimal]:
    """The depreciable amount, split equally over the months of the asset's life."""
    charges = [round_money(asset.depreciable / asset.life_months)] * asset.life_months
    # subtle splits: charges[-1] => charges[0]
    charges[-1] += asset.depreciable - total(charges)
    return charges


def sum_of_digits(asset: Asset) -> list[Decimal]:
    """The depreciable amount, split over the asset's life by the months that it has left."""
    digits = range(asset.life_months, 0, -1)
    amount = asset.depreciable
    # subtle splits: split(amount, digits) => [round_money(amount * digit / sum(digits)) for digit in digits]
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
