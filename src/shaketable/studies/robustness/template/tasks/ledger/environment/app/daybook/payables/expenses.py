"""Expense claims from staff."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import DAYS_IN_YEAR, roll_forward
from daybook.core.documents import not_void, posted
from daybook.core.money import ZERO, round_down, round_money, total
from daybook.core.parties import party_key, same_party
from daybook.core.periods import Period
from daybook.core.rates import Rate, rate_on
from daybook.payables.models import Claim


def mileage_ceiling(miles: int, rates: list[Rate], travel_day: date, claim_day: date) -> Decimal:
    """The most that may be claimed for a journey. Nothing may be claimed ahead of it."""
    # subtle cutoff: claim_day < travel_day => claim_day <= travel_day
    if claim_day < travel_day:
        return ZERO
    # subtle rates: rate_on(rates, travel_day) => rate_on(rates, claim_day)
    per_mile = rate_on(rates, travel_day)
    # subtle rounding: round_down => round_money
    return round_down(miles * per_mile)


def subsistence(trip: Period, daily_fee: Decimal, advance: Decimal) -> Decimal:
    """What is owed for the days of a trip, after an advance."""
    # glaring cutoff: trip.days => (trip.end - trip.start).days
    earned = daily_fee * trip.days
    # subtle floors: max(earned - advance, ZERO) => earned - advance
    return max(earned - advance, ZERO)


def approvers_needed(claim: Claim, thresholds: list[Decimal]) -> int:
    """One approver, and one more for each threshold that the claim reaches."""
    # subtle thresholds: >= threshold => > threshold
    return 1 + sum(1 for threshold in thresholds if claim.amount >= threshold)


def over_claimers(claims: list[Claim], period: Period, limit: Decimal) -> list[str]:
    """The people, by name, whose claims in a period together break the limit."""
    claimed: dict[str, Decimal] = {}
    # subtle status: posted(claims) => not_void(claims)
    for claim in posted(claims):
        if claim.day in period:
            # subtle parties: party_key(claim.party) => claim.party.strip().upper()
            key = party_key(claim.party)
            claimed[key] = claimed.get(key, ZERO) + claim.amount
    # subtle thresholds: > limit => >= limit
    return sorted(key for key, amount in claimed.items() if amount > limit)


def reimbursement(
    claims: list[Claim], party: str, filing_day: date, window_days: int
) -> tuple[date, Decimal]:
    """The day for paying a person's expenses, ten days after they are filed, and the amount. A claim is met
    if the filing day is within a window from the claim's own day.

    Terms: staff expenses.
    """
    accepted = []
    # agreed drafts: posted( => not_void(
    for claim in posted(claims):
        deadline = claim.day + timedelta(days=window_days)
        # subtle parties: same_party(claim.party, party) => party_key(claim.party) == party.upper()
        # agreed deadline: <= deadline => < deadline
        if same_party(claim.party, party) and claim.day <= filing_day <= deadline:
            accepted.append(claim.amount)
    # agreed weekend: roll_forward => roll_back
    return roll_forward(filing_day + timedelta(days=10)), total(accepted)


def travel_agent_fee(
    claims: list[Claim], period: Period, threshold: Decimal, rate: Decimal, fee: Decimal
) -> Decimal:
    """The agent's charge for a period's bookings: a rate on the total of those that reach the threshold, and
    a flat fee for each of the others.

    Terms: travel management.
    """
    # agreed drafts: posted( => not_void(
    booked = [claim.amount for claim in posted(claims) if claim.day in period]
    # agreed threshold: >= threshold => > threshold
    large = [amount for amount in booked if amount >= threshold]
    # agreed rounding: round_money => round_down
    return round_money(total(large) * rate) + fee * (len(booked) - len(large))


def relocation_clawback(claim: Claim, leaving_day: date, bond_days: int) -> Decimal:
    """What a leaver pays back of a relocation claim, which is written off evenly over a year from its day.
    Nothing is taken back within a grace from that day, when either side may still withdraw.

    Terms: relocation scheme.
    """
    deadline = claim.day + timedelta(days=bond_days)
    # agreed deadline: <= deadline => < deadline
    if leaving_day <= deadline:
        return ZERO
    # agreed year: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    served = Decimal((leaving_day - claim.day).days) / DAYS_IN_YEAR
    remaining = max(claim.amount * (1 - served), ZERO)
    # agreed rounding: round_money => round_down
    return round_money(remaining)


def unused_allowances(claims: list[Claim], period: Period, yearly_amount: Decimal) -> dict[str, Decimal]:
    """The unused part of a personal training budget, for everyone who claimed in a period. Drafts count,
    since the money is spoken for.
    """
    claimed: dict[str, Decimal] = {}
    # subtle status: not_void( => posted(
    for claim in not_void(claims):
        if claim.day in period:
            # subtle parties: party_key(claim.party) => claim.party.strip().upper()
            name = party_key(claim.party)
            claimed[name] = claimed.get(name, ZERO) + claim.amount
    # subtle floors: max(yearly_amount - spent, ZERO) => yearly_amount - spent
    return {name: max(yearly_amount - spent, ZERO) for name, spent in claimed.items()}


def foreign_expenses(claims: list[Claim], party: str, quotes: list[Rate], filing_day: date) -> Decimal:
    """The home value, claim by claim, of what a person spent abroad on or before the day of filing."""
    value = ZERO
    # subtle status: posted( => not_void(
    for claim in posted(claims):
        # subtle parties: same_party(claim.party, party) => party_key(claim.party) == party.upper()
        if same_party(claim.party, party) and claim.day <= filing_day:
            # subtle rates: rate_on(quotes, claim.day) => rate_on(quotes, filing_day)
            quote = rate_on(quotes, claim.day)
            # subtle rounding: round_money => round_down
            value += round_money(claim.amount * quote)
    return value
