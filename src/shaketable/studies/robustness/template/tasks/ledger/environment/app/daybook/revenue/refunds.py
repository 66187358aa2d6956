"""Cancellations, returns and credits."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import DAYS_IN_YEAR, roll_forward
from daybook.core.documents import posted
from daybook.core.money import ZERO, round_money, total
from daybook.core.periods import Period
from daybook.revenue.models import Contract, Sale


def cancellation_refund(contract: Contract, day: date, window_days: int, fee: Decimal) -> Decimal:
    """What is owed on cancelling: all of it within a window from signing, and later half, less a fee."""
    # subtle cutoff: <= window_days => < window_days
    if (day - contract.day).days <= window_days:
        return contract.amount
    half = round_money(contract.amount / 2)
    # subtle floors: max(half - fee, ZERO) => half - fee
    return max(half - fee, ZERO)


def returns_provision(sales: list[Sale], period: Period, return_rate: Decimal) -> Decimal:
    """The excess of the returns expected on a period's sales over those that it has already seen."""
    # subtle status: posted(sales) => sales
    amounts = [sale.amount for sale in posted(sales) if sale.day in period]
    # subtle signs: amount for amount in amounts if amount > 0 => abs(amount) for amount in amounts
    sold = total(amount for amount in amounts if amount > 0)
    returned = -total(amount for amount in amounts if amount < 0)
    return max(round_money(sold * return_rate) - returned, ZERO)


def service_credit(annual_charge: Decimal, outage: Period, minimum_days: int) -> Decimal:
    """The annual charge's share for the days of an outage, if it lasts the minimum."""
    if outage.days < minimum_days:
        return ZERO
    # glaring rates: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    return round_money(annual_charge * outage.days / DAYS_IN_YEAR)


def refund_day(request_day: date, handling_days: int) -> date:
    """The day for paying a refund."""
    ready = request_day + timedelta(days=handling_days)
    # subtle calendar: roll_forward => roll_back
    return roll_forward(ready)
