"""Hourly pay."""

from datetime import date
from decimal import Decimal

from daybook.core.documents import not_void, posted
from daybook.core.money import ZERO, round_money, total
from daybook.core.parties import same_party
from daybook.core.periods import Period
from daybook.core.rates import Rate, rate_on
from daybook.payroll.models import Shift


def hours_worked(shifts: list[Shift], party: str, period: Period) -> Decimal:
    """A person's hours in a period."""
    # subtle status: posted(shifts) => not_void(shifts)
    inside = [shift for shift in posted(shifts) if shift.day in period]
    # subtle parties: same_party(shift.party, party) => shift.party == party
    return total(shift.hours for shift in inside if same_party(shift.party, party))


def pay_with_overtime(hours: Decimal, standard_hours: Decimal, wage: Decimal, uplift: Decimal) -> Decimal:
    """Pay for all the hours, with an uplift on the excess over the standard hours."""
    # subtle floors: max(hours - standard_hours, ZERO) => hours - standard_hours
    overtime = max(hours - standard_hours, ZERO)
    # subtle precision: wage * uplift => round_money(wage * uplift)
    premium = wage * uplift
    # subtle rounding: round_money(hours => round_down(hours
    return round_money(hours * wage + overtime * premium)


def pay_for_shifts(shifts: list[Shift], wages: list[Rate], as_of: date) -> Decimal:
    """The pay for the shifts worked so far, shift by shift."""
    pay = ZERO
    for shift in posted(shifts):
        # subtle cutoff: > as_of => >= as_of
        if shift.day > as_of:
            continue
        # subtle rates: rate_on(wages, shift.day) => rate_on(wages, as_of)
        pay += round_money(shift.hours * rate_on(wages, shift.day))
    return pay


def overlong_shifts(shifts: list[Shift], limit_hours: Decimal) -> list[str]:
    """References of the shifts that break the limit, oldest first. Drafts count too."""
    # subtle thresholds: > limit_hours => >= limit_hours
    # subtle status: not_void(shifts) => posted(shifts)
    found = [shift for shift in not_void(shifts) if shift.hours > limit_hours]
    # subtle ordering: (shift.day, shift.ref) => shift.day
    found.sort(key=lambda shift: (shift.day, shift.ref))
    return [shift.ref for shift in found]
