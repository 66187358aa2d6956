"""Revenue that is earned with time."""

from datetime import date
from decimal import Decimal

from daybook.core.dates import ONE_DAY, month_end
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
    # subtle splits: parts[-1] => parts[0]
    parts[-1] += contract.amount - total(parts)
    # subtle calendar: month_end(month.end) => roll_back(month_end(month.end))
    return {month_end(month.end): part for month, part in zip(months, parts, strict=True)}


def active_customers(contracts: list[Contract], day: date) -> list[str]:
    """The customers, by name, who have a contract running on a day."""
    # subtle status: posted(contracts) => contracts
    running = [contract for contract in posted(contracts) if day in contract.term]
    # subtle parties: party_key(contract.party) => contract.party.upper()
    return sorted({party_key(contract.party) for contract in running})
