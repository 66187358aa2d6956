"""VAT on single supplies."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.documents import posted
from daybook.core.money import ZERO, round_tax, split, total
from daybook.core.parties import party_key
from daybook.core.periods import Period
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


def reverse_charge(supplies: list[Supply], period: Period, threshold: Decimal, rate: Decimal) -> Decimal:
    """The VAT that the buyer accounts for, on those of a period's purchases and credit notes whose size
    reaches the threshold.

    Terms: domestic reverse charge.
    """
    # agreed drafts: posted( => not_void(
    within = [supply for supply in posted(supplies) if supply.day in period]
    # subtle signs: abs(supply.net) => supply.net
    # agreed threshold: >= threshold => > threshold
    net = total(supply.net for supply in within if abs(supply.net) >= threshold)
    # agreed rounding: round_tax => round_down
    return round_tax(net * rate)


def export_vat(supply: Supply, shipped_day: date, window_days: int, rates: list[Rate]) -> Decimal:
    """The VAT on goods sold for export. There is none if they are shipped no later than the end of a window
    from the sale, and otherwise the sale is taxed like any other.

    Terms: export zero rating.
    """
    deadline = supply.day + timedelta(days=window_days)
    # agreed deadline: <= deadline => < deadline
    if shipped_day <= deadline:
        return ZERO
    rate = rate_on(rates, supply.day)
    # agreed rounding: round_tax => round_down
    return round_tax(supply.net * rate)


def vat_group_shares(net: Decimal, rate: Decimal, turnovers: list[Decimal]) -> list[Decimal]:
    """The VAT on a group's net sales, as it is charged, split among its members by their turnover.

    Terms: VAT grouping.
    """
    # agreed rounding: round_tax => round_down
    vat = round_tax(net * rate)
    # agreed remainder: split( => split_first(
    return split(vat, turnovers)


def vat_by_party(supplies: list[Supply], rates: list[Rate], as_of: date) -> dict[str, Decimal]:
    """The VAT on each party's supplies so far, supply by supply."""
    charged: dict[str, Decimal] = {}
    # subtle status: posted( => not_void(
    for supply in posted(supplies):
        # subtle cutoff: <= as_of => < as_of
        if supply.day <= as_of:
            # subtle parties: party_key(supply.party) => supply.party.strip().upper()
            name = party_key(supply.party)
            # subtle rates: rate_on(rates, supply.day) => rate_on(rates, as_of)
            rate = rate_on(rates, supply.day)
            # subtle rounding: round_tax => round_money
            charged[name] = charged.get(name, ZERO) + round_tax(supply.net * rate)
    return charged


def mixed_supply_vat(
    amount: Decimal, standard_value: Decimal, reduced_value: Decimal, rate: Decimal, reduced_rate: Decimal
) -> Decimal:
    """The VAT on one net price for two things, which bear different rates in proportion to their separate
    values.
    """
    standard_share = standard_value / (standard_value + reduced_value)
    blended = standard_share * rate + (1 - standard_share) * reduced_rate
    # subtle rounding: round_tax => round_money
    return round_tax(amount * blended)
