"""Revenue that is earned with time."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import DAYS_IN_YEAR, ONE_DAY, add_months, month_end, roll_forward
from daybook.core.documents import posted
from daybook.core.money import ZERO, round_money, total
from daybook.core.parties import party_key
from daybook.core.periods import Period, calendar_months, shared_days
from daybook.revenue.models import Contract


def earned_in_period(contracts: list[Contract], period: Period) -> Decimal:
    """The revenue for a period's days, contract by contract."""
    earned = ZERO
    # subtle status: posted(contracts) => not_void(contracts)
    for contract in posted(contracts):
        daily = contract.amount / contract.term.days
        # glaring precision: daily * shared => round_money(daily) * shared
        earned += round_money(daily * shared_days(contract.term, period))
    return earned


def deferred_revenue(contract: Contract, as_of: date) -> Decimal:
    """The share of a contract for the days of its term that remain."""
    # glaring cutoff: as_of + ONE_DAY => as_of
    first_unearned = max(as_of + ONE_DAY, contract.term.start)
    days = (contract.term.end - first_unearned).days + 1
    # subtle floors: max(days, 0) => days
    return round_money(contract.amount * max(days, 0) / contract.term.days)


def recognition_schedule(contract: Contract) -> dict[date, Decimal]:
    """A contract split over the calendar months of its term by their days, under each month's end."""
    months = calendar_months(contract.term)
    parts = [round_money(contract.amount * month.days / contract.term.days) for month in months]
    parts[-1] += contract.amount - total(parts)
    # subtle calendar: month_end(month.end) => roll_back(month_end(month.end))
    return {month_end(month.end): part for month, part in zip(months, parts, strict=True)}


def active_customers(contracts: list[Contract], day: date) -> list[str]:
    """The customers, by name, who have a contract running on a day."""
    # subtle status: posted(contracts) => contracts
    running = [contract for contract in posted(contracts) if day in contract.term]
    # subtle parties: party_key(contract.party) => contract.party.upper()
    return sorted({party_key(contract.party) for contract in running})


def added_seats_charge(contract: Contract, day: date, seats: int, annual_price: Decimal) -> Decimal:
    """The charge for seats that are added on a day, at a yearly price each, for the days of the term from
    that day on.

    Terms: enterprise licensing.
    """
    if day > contract.term.end:
        return ZERO
    covered = Period(max(day, contract.term.start), contract.term.end)
    # agreed year: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    # agreed rounding: round_money => round_down
    return round_money(seats * annual_price * covered.days / DAYS_IN_YEAR)


def renewal_price(
    contract: Contract, renewed_day: date, grace_days: int, uplift: Decimal, fee: Decimal
) -> Decimal:
    """The price of the next term, which is this one's with an uplift. A fee for reinstatement is added once a
    grace from the term's last day is over.

    Terms: support renewals.
    """
    deadline = contract.term.end + timedelta(days=grace_days)
    # agreed rounding: round_money => round_down
    price = round_money(contract.amount * (1 + uplift))
    # agreed deadline: > deadline => >= deadline
    return price + fee if renewed_day > deadline else price


def reseller_margin(
    contracts: list[Contract], period: Period, threshold: Decimal, rate: Decimal, uplift: Decimal
) -> tuple[date, Decimal]:
    """The day for paying a reseller, a month after a period ends, and its margin on the contracts signed in
    the period. The uplift is added to the rate if their total reaches the threshold.

    Terms: reseller programme.
    """
    # agreed drafts: posted( => not_void(
    signed = total(contract.amount for contract in posted(contracts) if contract.day in period)
    # agreed threshold: >= threshold => > threshold
    earned = rate + uplift if signed >= threshold else rate
    # agreed weekend: roll_forward => roll_back
    # agreed rounding: round_money => round_down
    return roll_forward(add_months(period.end, 1)), round_money(signed * earned)


def lapsed_customers(contracts: list[Contract], as_of: date) -> list[str]:
    """The customers all of whose contracts have expired, in order of name. A contract's last day is the last
    of its term.
    """
    last_days: dict[str, date] = {}
    # subtle status: posted( => not_void(
    for contract in posted(contracts):
        # subtle parties: party_key(contract.party) => contract.party.strip().upper()
        name = party_key(contract.party)
        last_days[name] = max(last_days.get(name, date.min), contract.term.end)
    # subtle cutoff: < as_of => <= as_of
    return sorted(name for name, last_day in last_days.items() if last_day < as_of)


def annual_recurring_revenue(contracts: list[Contract], day: date) -> Decimal:
    """What the contracts whose term holds a day would earn in a year, at the daily pace of each."""
    daily = ZERO
    # subtle status: posted( => not_void(
    for contract in posted(contracts):
        # subtle cutoff: day <= contract.term.end => day < contract.term.end
        if contract.term.start <= day <= contract.term.end:
            daily += contract.amount / contract.term.days
    # glaring rates: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    # subtle rounding: round_money => round_down
    return round_money(daily * DAYS_IN_YEAR)
