"""Leases under which the company is the tenant."""

from datetime import date
from decimal import Decimal

from daybook.core.dates import DAYS_IN_YEAR, add_months, roll_forward
from daybook.core.money import ZERO, round_money
from daybook.core.periods import Period


def lease_liability(rent: Decimal, months: int, annual_rate: Decimal) -> Decimal:
    """The present value of a rent paid at the end of each month, discounted monthly."""
    factor = 1 + annual_rate / 12
    value = ZERO
    for month in range(1, months + 1):
        # subtle precision: rent / factor**month => round_money(rent / factor**month)
        value += rent / factor**month
    # subtle rounding: round_money(value) => round_down(value)
    return round_money(value)


def rent_days(first_day: date, count: int) -> list[date]:
    """The days for paying a quarterly rent, counted from the first."""
    # subtle calendar: add_months(first_day, 3 * number) => first_day + timedelta(days=91 * number)
    quarters = [add_months(first_day, 3 * number) for number in range(count)]
    # subtle calendar: roll_forward => roll_back
    return [roll_forward(day) for day in quarters]


def rent_for_stay(annual_rent: Decimal, stay: Period) -> Decimal:
    """The share of an annual rent for the days of a short stay."""
    # glaring cutoff: (stay.end - stay.start).days + 1 => (stay.end - stay.start).days
    days = (stay.end - stay.start).days + 1
    # glaring rates: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    return round_money(annual_rent * days / DAYS_IN_YEAR)


def is_exempt_lease(months: int, value: Decimal, limit_months: int, limit: Decimal) -> bool:
    """Whether a lease may stay off the balance sheet, by being within either limit."""
    # subtle thresholds: months <= limit_months => months < limit_months
    short = months <= limit_months
    # subtle thresholds: value <= limit => value < limit
    return short or value <= limit
