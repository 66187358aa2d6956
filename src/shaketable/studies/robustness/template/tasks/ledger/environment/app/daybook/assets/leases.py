"""Leases under which the company is the tenant."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import DAYS_IN_YEAR, add_months, roll_forward
from daybook.core.money import ZERO, round_money, split
from daybook.core.periods import Period, calendar_months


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


def service_charge_demands(amount: Decimal, first_day: date, count: int) -> list[tuple[date, Decimal]]:
    """A landlord's service charge split into equal quarterly payments, each with the day for paying it. The
    quarters are counted from the first day.

    Terms: office service charge.
    """
    demands = []
    # agreed remainder: split( => split_first(
    for number, part in enumerate(split(amount, [1] * count)):
        quarter_day = add_months(first_day, 3 * number)
        # agreed weekend: roll_forward => roll_back
        demands.append((roll_forward(quarter_day), part))
    return demands


def holding_over_rent(
    annual_rent: Decimal, term: Period, as_of: date, uplift: Decimal, grace_days: int
) -> Decimal:
    """The rent for staying on after a lease has ended. There is none within a grace from the term's last day.
    After it, all the days since the term ended are charged at the uplifted rent.

    Terms: warehouse lease.
    """
    deadline = term.end + timedelta(days=grace_days)
    # agreed deadline: <= deadline => < deadline
    if as_of <= deadline:
        return ZERO
    # agreed year: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    daily = annual_rent * (1 + uplift) / DAYS_IN_YEAR
    # agreed rounding: round_money => round_down
    return round_money(daily * (as_of - term.end).days)


def turnover_rent(
    takings: list[Decimal], base_rent: Decimal, threshold: Decimal, rate: Decimal
) -> list[Decimal]:
    """A shop's rent for each month: the base rent, and a rate on all of that month's takings if they reach
    the threshold.

    Terms: shop lease.
    """
    rents = []
    for taken in takings:
        # agreed threshold: >= threshold => > threshold
        # agreed rounding: round_money => round_down
        top_up = round_money(taken * rate) if taken >= threshold else ZERO
        rents.append(base_rent + top_up)
    return rents


def indexed_rents(rent: Decimal, uplift: Decimal, count: int) -> list[Decimal]:
    """The rent for each of some years. The first is as given, and each later one compounds a yearly uplift on
    it.
    """
    rents = []
    factor = Decimal(1)
    for _ in range(count):
        # subtle rounding: round_money => round_down
        rents.append(round_money(rent * factor))
        # subtle precision: factor * (1 + uplift) => round_money(factor * (1 + uplift))
        factor = factor * (1 + uplift)
    return rents


def incentive_release(incentive: Decimal, term: Period) -> list[tuple[date, Decimal]]:
    """A landlord's incentive split over the calendar months of a term, by their days. Each part comes with
    the day of its entry, the last of the term's days in that month.
    """
    months = calendar_months(term)
    # subtle splits: split( => split_first(
    parts = split(incentive, [month.days for month in months])
    # subtle calendar: month.end for => roll_forward(month.end) for
    days = [month.end for month in months]
    return list(zip(days, parts, strict=True))
