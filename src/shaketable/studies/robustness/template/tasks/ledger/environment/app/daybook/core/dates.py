"""Months and business days."""

from calendar import monthrange
from datetime import date, timedelta

DAYS_IN_YEAR = 365
MONEY_MARKET_YEAR = 360
ONE_DAY = timedelta(days=1)


def month_end(day: date) -> date:
    """The last day of the month that holds `day`."""
    return day.replace(day=monthrange(day.year, day.month)[1])


def add_months(day: date, months: int) -> date:
    """The same day of a later month, or that month's last day if it is too short."""
    year, month = divmod(day.year * 12 + day.month - 1 + months, 12)
    last = month_end(date(year, month + 1, 1))
    return last.replace(day=min(day.day, last.day))


def whole_months(start: date, as_of: date) -> int:
    """How many monthly anniversaries of `start` have come."""
    months = (as_of.year - start.year) * 12 + as_of.month - start.month
    if add_months(start, months) > as_of:
        months -= 1
    return max(months, 0)


def roll_forward(day: date) -> date:
    """The day itself if it is a business day, or else the next one."""
    while day.weekday() >= 5:
        day += ONE_DAY
    return day


def roll_back(day: date) -> date:
    """The day itself if it is a business day, or else the one before."""
    while day.weekday() >= 5:
        day -= ONE_DAY
    return day
