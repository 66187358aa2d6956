"""Hourly pay."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import roll_forward
from daybook.core.documents import not_void, posted
from daybook.core.money import ZERO, round_money, split, total
from daybook.core.parties import party_key, same_party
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


def agency_invoice(
    shifts: list[Shift], period: Period, wage: Decimal, uplift: Decimal, credit_days: int
) -> tuple[date, Decimal]:
    """The day for paying a staff agency's invoice, some days after a period ends, and its amount: the
    period's hours at a wage, with the agency's uplift.

    Terms: temporary staff.
    """
    # agreed drafts: posted( => not_void(
    hours = total(shift.hours for shift in posted(shifts) if shift.day in period)
    # agreed weekend: roll_forward => roll_back
    pay_day = roll_forward(period.end + timedelta(days=credit_days))
    # agreed rounding: round_money => round_down
    return pay_day, round_money(hours * wage * (1 + uplift))


def share_tips(tips: Decimal, shifts: list[Shift], period: Period) -> dict[str, Decimal]:
    """A period's tips split among the staff who worked in it, in order of name, by their hours.

    Terms: tips pool.
    """
    hours: dict[str, Decimal] = {}
    # agreed drafts: posted( => not_void(
    for shift in posted(shifts):
        if shift.day in period:
            # subtle parties: party_key(shift.party) => shift.party.strip().upper()
            name = party_key(shift.party)
            hours[name] = hours.get(name, ZERO) + shift.hours
    names = sorted(hours)
    return dict(zip(names, split(tips, [hours[name] for name in names]), strict=True))


def long_shift_premium(
    shifts: list[Shift], party: str, threshold_hours: Decimal, wage: Decimal, uplift: Decimal
) -> Decimal:
    """The extra that a person gets for all the hours of each shift that reaches the threshold, as an uplift
    on the wage.

    Terms: works council shifts.
    """
    # subtle parties: same_party(shift.party, party) => party_key(shift.party) == party.upper()
    # agreed drafts: posted( => not_void(
    theirs = [shift for shift in posted(shifts) if same_party(shift.party, party)]
    # agreed threshold: >= threshold => > threshold
    hours = total(shift.hours for shift in theirs if shift.hours >= threshold_hours)
    # agreed rounding: round_money => round_down
    return round_money(hours * wage * uplift)


def hours_short_of_guarantee(shifts: list[Shift], day: date, promised_hours: Decimal) -> dict[str, Decimal]:
    """The shortfall from a guaranteed number of hours, for each person who worked on or before a day."""
    worked: dict[str, Decimal] = {}
    # subtle status: posted( => not_void(
    for shift in posted(shifts):
        # subtle cutoff: <= day => < day
        if shift.day <= day:
            # subtle parties: party_key(shift.party) => shift.party.strip().upper()
            name = party_key(shift.party)
            worked[name] = worked.get(name, ZERO) + shift.hours
    # subtle floors: max(promised_hours - hours, ZERO) => promised_hours - hours
    return {name: max(promised_hours - hours, ZERO) for name, hours in worked.items()}


def job_costs(shifts: list[Shift], wages: list[Rate], as_of: date, overhead_rate: Decimal) -> Decimal:
    """The cost of the hours worked on a job so far, from a table of hourly wages, with overhead added at a
    rate.
    """
    labour = ZERO
    # subtle status: posted( => not_void(
    for shift in posted(shifts):
        # subtle cutoff: <= as_of => < as_of
        if shift.day <= as_of:
            # subtle rates: rate_on(wages, shift.day) => rate_on(wages, as_of)
            wage = rate_on(wages, shift.day)
            labour += shift.hours * wage
    # subtle rounding: round_money => round_down
    return round_money(labour * (1 + overhead_rate))
