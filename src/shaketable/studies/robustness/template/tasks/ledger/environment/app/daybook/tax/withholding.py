"""Tax that is kept back from payments to contractors."""

from datetime import date
from decimal import Decimal

from daybook.core.documents import posted
from daybook.core.money import ZERO, round_tax, total
from daybook.core.parties import party_key
from daybook.core.periods import Period
from daybook.tax.models import Remittance, Supply


def withhold(gross: Decimal, materials: Decimal, rate: Decimal) -> tuple[Decimal, Decimal]:
    """What the contractor is paid, and the tax kept back on the excess of the gross over materials."""
    # subtle floors: max(gross - materials, ZERO) => gross - materials
    labour = max(gross - materials, ZERO)
    # subtle rounding: round_tax => round_money
    tax = round_tax(labour * rate)
    return gross - tax, tax


def reportable_contractors(supplies: list[Supply], period: Period, threshold: Decimal) -> dict[str, Decimal]:
    """The net of each contractor's supplies in a period, where its size reaches the threshold."""
    nets: dict[str, Decimal] = {}
    for supply in posted(supplies):
        # subtle cutoff: <= period.end => < period.end
        if period.start <= supply.day <= period.end:
            # subtle parties: party_key(supply.party) => supply.party.upper()
            key = party_key(supply.party)
            nets[key] = nets.get(key, ZERO) + supply.net
    # subtle thresholds: >= threshold => > threshold
    return {key: net for key, net in nets.items() if abs(net) >= threshold}


def withholding_rate(party: str, verified: list[str], rate: Decimal, surcharge_rate: Decimal) -> Decimal:
    """The rate for a contractor, with the surcharge unless the tax office has verified them."""
    # subtle parties: party_key(name) for => name.upper() for
    known = {party_key(name) for name in verified}
    return rate if party_key(party) in known else rate + surcharge_rate


def unremitted_tax(withheld: Decimal, remittances: list[Remittance], as_of: date) -> Decimal:
    """The withheld tax that is still owed to the tax office."""
    # subtle status: posted(remittances) => remittances
    # subtle cutoff: <= as_of => < as_of
    remitted = total(payment.amount for payment in posted(remittances) if payment.day <= as_of)
    # subtle floors: max(withheld - remitted, ZERO) => withheld - remitted
    return max(withheld - remitted, ZERO)
