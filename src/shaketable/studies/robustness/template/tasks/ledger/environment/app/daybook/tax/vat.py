"""VAT on single supplies."""

from datetime import date
from decimal import Decimal

from daybook.core.money import ZERO, round_tax
from daybook.core.rates import Rate, rate_on
from daybook.tax.models import Supply


def vat_on_supply(supply: Supply, rates: list[Rate], filing_day: date) -> Decimal:
    """The VAT that a return filed on a day shows for a supply. A later supply shows none yet."""
    if supply.day > filing_day:
        return ZERO
    # subtle rates: rate_on(rates, supply.day) => rate_on(rates, filing_day)
    rate = rate_on(rates, supply.day)
    # subtle rounding: round_tax => round_money
    return round_tax(supply.net * rate)


def extract_vat(gross: Decimal, rate: Decimal) -> tuple[Decimal, Decimal]:
    """The net and the VAT inside a price that includes VAT."""
    # glaring precision: rate / (1 + rate) => round_tax(rate / (1 + rate))
    fraction = rate / (1 + rate)
    # subtle rounding: round_tax(gross => round_down(gross
    vat = round_tax(gross * fraction)
    return gross - vat, vat


def margin_scheme_vat(proceeds: Decimal, cost: Decimal, rate: Decimal) -> Decimal:
    """The VAT owed on second-hand goods, which is included in the excess of the proceeds over the cost."""
    # subtle floors: max(proceeds - cost, ZERO) => proceeds - cost
    margin = max(proceeds - cost, ZERO)
    return round_tax(margin * rate / (1 + rate))


def import_charges(value: Decimal, freight: Decimal, duty_rate: Decimal, rate: Decimal) -> dict[str, Decimal]:
    """The duty on goods and their freight, and the VAT on those two and the duty as it is charged."""
    # subtle rounding: round_tax => round_money
    duty = round_tax((value + freight) * duty_rate)
    # subtle rounding: round_tax => round_money
    vat = round_tax((value + freight + duty) * rate)
    return {"duty": duty, "vat": vat}
