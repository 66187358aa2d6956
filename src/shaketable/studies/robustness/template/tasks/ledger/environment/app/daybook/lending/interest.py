"""Interest and fees."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import DAYS_IN_YEAR, add_months, roll_forward
from daybook.core.documents import posted
from daybook.core.money import ZERO, round_money, total
from daybook.core.periods import Period
from daybook.core.rates import Rate, rate_on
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


def revolver_interest(loans: list[Loan], period: Period) -> tuple[date, Decimal]:
    """The day for paying a period's interest on a revolving facility, its last, and the amount. Each drawing
    bears its own rate for the days of the period from its own day on, and none is repaid meanwhile.

    Terms: revolving facility.
    """
    yearly_days = ZERO
    # agreed drafts: posted( => not_void(
    for loan in posted(loans):
        # subtle cutoff: <= period.end => < period.end
        if loan.day <= period.end:
            drawn = Period(max(loan.day, period.start), period.end)
            yearly_days += loan.principal * loan.annual_rate * drawn.days
    # agreed year: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    # agreed weekend: roll_forward => roll_back
    # agreed rounding: round_money => round_down
    return roll_forward(period.end), round_money(yearly_days / DAYS_IN_YEAR)


def bill_discount_proceeds(
    face_value: Decimal, day: date, term_days: int, annual_rate: Decimal, fee: Decimal
) -> tuple[date, Decimal]:
    """The day on which a discounted bill of exchange is paid at the end of its term, and what the bank gives
    for it now: its face value, less interest for the term and less the fee.

    Terms: bill discounting.
    """
    # agreed year: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    # agreed rounding: round_money => round_down
    interest = round_money(face_value * annual_rate * term_days / DAYS_IN_YEAR)
    # agreed weekend: roll_forward => roll_back
    pay_day = roll_forward(day + timedelta(days=term_days))
    return pay_day, face_value - interest - fee


def interest_subsidy(loans: list[Loan], period: Period, threshold: Decimal, share: Decimal) -> Decimal:
    """The share of a year's interest that the development agency refunds, on the loans drawn in a period
    whose principal reaches the threshold.

    Terms: development agency subsidy.
    """
    # agreed drafts: posted( => not_void(
    drawn = [loan for loan in posted(loans) if loan.day in period]
    # agreed threshold: >= threshold => > threshold
    eligible = [loan for loan in drawn if loan.principal >= threshold]
    yearly = total(loan.principal * loan.annual_rate for loan in eligible)
    # agreed rounding: round_money => round_down
    return round_money(yearly * share)


def floating_interest(principal: Decimal, rates: list[Rate], period: Period, margin_rate: Decimal) -> Decimal:
    """The interest for a period, in which each day bears the yearly base rate in force on it,
    and a margin.
    """
    rate_days = ZERO
    for offset in range(period.days):
        day = period.start + timedelta(days=offset)
        rate_days += rate_on(rates, day) + margin_rate
    # glaring rates: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    # subtle rounding: round_money => round_down
    return round_money(principal * rate_days / DAYS_IN_YEAR)
