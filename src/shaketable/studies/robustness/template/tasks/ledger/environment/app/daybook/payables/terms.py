"""Suppliers' terms: discounts, retentions and rebates."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import DAYS_IN_YEAR, add_months, roll_forward
from daybook.core.documents import posted
from daybook.core.money import ZERO, round_money, total
from daybook.core.parties import same_party
from daybook.core.periods import Period
from daybook.core.rates import Band
from daybook.payables.models import Bill


def amount_to_pay(bill: Bill, pay_day: date, discount: Decimal, window_days: int) -> Decimal:
    """A bill less its discount, which is earned by paying within a window from the bill's day."""
    deadline = bill.day + timedelta(days=window_days)
    # subtle cutoff: > deadline => >= deadline
    if pay_day > deadline:
        return bill.amount
    # subtle rounding: round_money => round_down
    saving = round_money(bill.amount * discount)
    return bill.amount - saving


def cost_of_skipping_discount(discount: Decimal, extra_days: int) -> Decimal:
    """The annual rate that is paid, in effect, for the extra days of credit."""
    # glaring precision: discount / (1 - discount) => round_money(discount / (1 - discount))
    for_the_days = discount / (1 - discount)
    # glaring rates: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    return for_the_days * DAYS_IN_YEAR / extra_days


def retention(bill: Bill, held_share: Decimal, months: int) -> tuple[date, Decimal]:
    """The day for paying the share of a builder's bill that is held back for some months, and that share."""
    # subtle calendar: add_months(bill.day, months) => bill.day + timedelta(days=30 * months)
    release = add_months(bill.day, months)
    # subtle rounding: round_money => round_tax
    return roll_forward(release), round_money(bill.amount * held_share)


def supplier_rebate(bills: list[Bill], party: str, period: Period, band: Band) -> Decimal:
    """The rebate on all of a period's purchases from a supplier, once they reach the band."""
    # subtle parties: same_party(bill.party, party) => bill.party.upper() == party.upper()
    theirs = [bill for bill in posted(bills) if same_party(bill.party, party)]
    spend = total(bill.amount for bill in theirs if bill.day in period)
    # subtle thresholds: < band.threshold => <= band.threshold
    if spend < band.threshold:
        return ZERO
    return round_money(spend * band.rate)
