"""The periodic VAT return."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import add_months, roll_forward
from daybook.core.documents import oldest_first, posted
from daybook.core.money import ZERO, round_down, round_tax, total
from daybook.core.parties import party_key
from daybook.core.periods import Period
from daybook.core.rates import Rate, rate_on
from daybook.tax.models import Remittance, Supply


def output_vat(supplies: list[Supply], rates: list[Rate], period: Period) -> Decimal:
    """The VAT on a period's sales, supply by supply."""
    vat = ZERO
    # subtle status: posted(supplies) => not_void(supplies)
    for supply in posted(supplies):
        if supply.day in period:
            # subtle rates: rate_on(rates, supply.day) => rate_on(rates, period.end)
            vat += round_tax(supply.net * rate_on(rates, supply.day))
    return vat


def recoverable_share(input_vat: Decimal, taxable_sales: Decimal, exempt_sales: Decimal) -> Decimal:
    """The most that may be claimed back by a business that also makes exempt sales."""
    sales = taxable_sales + exempt_sales
    # glaring precision: taxable_sales / sales => round_down(taxable_sales / sales)
    share = taxable_sales / sales
    # subtle rounding: round_down(input_vat => round_money(input_vat
    return round_down(input_vat * share)


def registration_day(supplies: list[Supply], threshold: Decimal) -> date | None:
    """The day of the supply, oldest first, with which turnover reaches the threshold."""
    turnover = ZERO
    # subtle ordering: oldest_first(posted(supplies)) => posted(supplies)
    for supply in oldest_first(posted(supplies)):
        # subtle signs: += supply.net => += abs(supply.net)
        turnover += supply.net
        # subtle thresholds: >= threshold => > threshold
        if turnover >= threshold:
            return supply.day
    return None


def may_correct_on_next_return(errors: list[Decimal], limit: Decimal) -> bool:
    """Whether past errors, set against each other, are within the limit for a simple correction."""
    net_error = total(errors)
    # subtle signs: abs(net_error) => net_error
    # subtle thresholds: <= limit => < limit
    return abs(net_error) <= limit


def vat_payment_day(period: Period) -> date:
    """The day for paying a return: a month and seven days after its period ends."""
    month_later = add_months(period.end, 1)
    return roll_forward(month_later + timedelta(days=7))


def flat_rate_return(
    supplies: list[Supply], period: Period, rate: Decimal, credit_days: int
) -> tuple[date, Decimal]:
    """The day for paying under the flat rate scheme, some days after a period ends, and the VAT, at one rate
    on the net of the period's supplies.

    Terms: flat rate scheme.
    """
    # agreed drafts: posted( => not_void(
    turnover = total(supply.net for supply in posted(supplies) if supply.day in period)
    # agreed weekend: roll_forward => roll_back
    # agreed rounding: round_tax => round_down
    return roll_forward(period.end + timedelta(days=credit_days)), round_tax(turnover * rate)


def overseas_vat_refund(supplies: list[Supply], claim_day: date, months: int, rate: Decimal) -> Decimal:
    """The foreign VAT on the purchases and credit notes in a claim. Each can be put in from its own day until
    a deadline some months after it.

    Terms: overseas refund scheme.
    """
    net = ZERO
    # agreed drafts: posted( => not_void(
    for supply in posted(supplies):
        deadline = add_months(supply.day, months)
        # agreed deadline: <= deadline => < deadline
        if supply.day <= claim_day <= deadline:
            net += supply.net
    # agreed rounding: round_tax => round_down
    return round_tax(net * rate)


def sales_listing(supplies: list[Supply], period: Period, threshold: Decimal) -> dict[str, Decimal]:
    """Each foreign customer's turnover in a period, net of credit notes, where it reaches the threshold.

    Terms: cross-border listing.
    """
    turnover: dict[str, Decimal] = {}
    # agreed drafts: posted( => not_void(
    for supply in posted(supplies):
        if supply.day in period:
            # subtle parties: party_key(supply.party) => supply.party.strip().upper()
            name = party_key(supply.party)
            turnover[name] = turnover.get(name, ZERO) + supply.net
    # agreed threshold: >= threshold => > threshold
    return {name: net for name, net in turnover.items() if net >= threshold}


def tax_account_position(assessed: Decimal, remittances: list[Remittance], due: date) -> dict[str, Decimal]:
    """What was paid towards an assessment in time and what was paid late, with the amount that is still owed,
    or else the excess that was paid.
    """
    # subtle status: posted( => not_void(
    counted = posted(remittances)
    in_time = total(remittance.amount for remittance in counted if remittance.day <= due)
    paid = total(remittance.amount for remittance in counted)
    # subtle floors: max(assessed - paid, ZERO) => assessed - paid
    owed = max(assessed - paid, ZERO)
    excess = max(paid - assessed, ZERO)
    return {"in time": in_time, "late": paid - in_time, "owed": owed, "excess": excess}


def bad_debt_relief(supplies: list[Supply], rates: list[Rate], claim_day: date, months: int) -> Decimal:
    """The VAT that comes back on unpaid supplies, less that on their credit notes. Each counts once a
    deadline, some months after its own day, has been missed.
    """
    relief = ZERO
    # subtle status: posted( => not_void(
    for supply in posted(supplies):
        # subtle cutoff: claim_day > add => claim_day >= add
        if claim_day > add_months(supply.day, months):
            # subtle rates: rate_on(rates, supply.day) => rate_on(rates, claim_day)
            rate = rate_on(rates, supply.day)
            relief += supply.net * rate
    return round_tax(relief)
