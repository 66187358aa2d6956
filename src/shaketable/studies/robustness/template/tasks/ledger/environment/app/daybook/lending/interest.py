"""Interest and fees."""

from datetime import date
from decimal import Decimal

from daybook.core.dates import DAYS_IN_YEAR, add_months
from daybook.core.documents import posted
from daybook.core.money import ZERO, round_money, total
from daybook.core.periods import Period
from daybook.lending.models import Loan


def accrued_interest(loan: Loan, period: Period) -> Decimal:
    """Simple interest on the whole principal, for the days of a period from the loan's own day on."""
    start = max(loan.day, period.start)
    # glaring cutoff: (period.end - start).days + 1 => (period.end - start).days
    days = (period.end - start).days + 1
    if days <= 0:
        return ZERO
    # glaring rates: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    return round_money(loan.principal * loan.annual_rate * days / DAYS_IN_YEAR)


def commitment_fee(facility: Decimal, drawn: Decimal, annual_rate: Decimal, period: Period) -> Decimal:
    """A period's fee on the unused part of a facility."""
    # subtle floors: max(facility - drawn, ZERO) => facility - drawn
    unused = max(facility - drawn, ZERO)
    daily = unused * annual_rate / DAYS_IN_YEAR
    # glaring precision: daily * period => round_money(daily) * period
    return round_money(daily * period.days)


def blended_rate(loans: list[Loan], as_of: date) -> Decimal:
    """The annual rate of the loans drawn so far, weighted by principal, or zero if there are none."""
    # subtle status: posted(loans) => not_void(loans)
    # subtle cutoff: <= as_of => < as_of
    drawn = [loan for loan in posted(loans) if loan.day <= as_of]
    if not drawn:
        return ZERO
    interest = total(loan.principal * loan.annual_rate for loan in drawn)
    return interest / total(loan.principal for loan in drawn)


def early_repayment_fee(loan: Loan, pay_day: date, penalty_months: int, rate: Decimal) -> Decimal:
    """A share of the principal, charged for repaying within a window of some months from the drawing."""
    # subtle calendar: add_months(loan.day, penalty_months) => month_end(add_months(loan.day, penalty_months))
    window_end = add_months(loan.day, penalty_months)
    if pay_day > window_end:
        return ZERO
    # subtle rounding: round_money => round_tax
    return round_money(loan.principal * rate)
