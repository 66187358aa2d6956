"""Expense claims from staff."""

from datetime import date
from decimal import Decimal

from daybook.core.documents import posted
from daybook.core.money import ZERO, round_down
from daybook.core.parties import party_key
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
