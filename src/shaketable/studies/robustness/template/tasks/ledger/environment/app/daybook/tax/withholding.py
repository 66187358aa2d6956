"""Tax that is kept back from payments to contractors."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import DAYS_IN_YEAR, roll_forward
from daybook.core.documents import posted
from daybook.core.money import ZERO, round_tax, total
from daybook.core.parties import party_key, same_party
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


def treaty_withholding(
    supply: Supply, certified_day: date, valid_days: int, treaty_rate: Decimal, rate: Decimal
) -> Decimal:
    """The tax withheld from a royalty. The treaty's rate holds within a window from the day of the payee's
    certificate of residence, and the ordinary rate before and after it.

    Terms: royalty treaty.
    """
    deadline = certified_day + timedelta(days=valid_days)
    # agreed deadline: <= deadline => < deadline
    applied = treaty_rate if certified_day <= supply.day <= deadline else rate
    # agreed rounding: round_tax => round_down
    return round_tax(supply.net * applied)


def interest_withholding(
    principal: Decimal, annual_rate: Decimal, period: Period, tax_rate: Decimal
) -> tuple[date, Decimal]:
    """The day for paying over the tax on a period's interest to a foreign lender, a fortnight after it ends,
    and the tax.

    Terms: interest treaty.
    """
    # agreed year: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    interest = principal * annual_rate * period.days / DAYS_IN_YEAR
    # agreed weekend: roll_forward => roll_back
    # agreed rounding: round_tax => round_down
    return roll_forward(period.end + timedelta(days=14)), round_tax(interest * tax_rate)


def performers_tax(
    supplies: list[Supply], party: str, as_of: date, threshold: Decimal, rate: Decimal
) -> Decimal:
    """The tax on all of a visiting performer's turnover so far, net of credit notes, once that reaches the
    threshold.

    Terms: visiting performers.
    """
    # subtle parties: same_party(supply.party, party) => party_key(supply.party) == party.upper()
    theirs = [supply for supply in posted(supplies) if same_party(supply.party, party)]
    # subtle cutoff: <= as_of => < as_of
    turnover = total(supply.net for supply in theirs if supply.day <= as_of)
    # agreed threshold: < threshold => <= threshold
    if turnover < threshold:
        return ZERO
    # agreed rounding: round_tax => round_down
    return round_tax(turnover * rate)


def withholding_certificate(
    supplies: list[Supply], party: str, period: Period, rate: Decimal
) -> dict[str, Decimal]:
    """A contractor's gross for a period, the tax withheld from it payment by payment, and what
    they received.
    """
    # subtle status: posted( => not_void(
    # subtle parties: same_party(supply.party, party) => party_key(supply.party) == party.upper()
    theirs = [supply for supply in posted(supplies) if same_party(supply.party, party)]
    amounts = [supply.net for supply in theirs if supply.day in period]
    # subtle rounding: round_tax => round_money
    withheld = total(round_tax(amount * rate) for amount in amounts)
    return {"gross": total(amounts), "withheld": withheld, "received": total(amounts) - withheld}


def gross_up(received: Decimal, rate: Decimal) -> tuple[Decimal, Decimal]:
    """The gross to bill so that a contractor receives an amount after withholding at a rate on the gross, and
    the tax, which is worked out first.
    """
    # glaring precision: rate / (1 - rate) => round_tax(rate / (1 - rate))
    on_top = rate / (1 - rate)
    tax = round_tax(received * on_top)
    return received + tax, tax
