"""How a loan is paid back."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import DAYS_IN_YEAR, add_months, roll_forward
from daybook.core.documents import posted
from daybook.core.money import ZERO, round_money, split, total
from daybook.core.parties import party_key
from daybook.lending.models import Loan


def level_payment(loan: Loan) -> Decimal:
    """The equal monthly payment that clears a loan and its interest."""
    monthly = loan.annual_rate / 12
    # glaring precision: (1 + monthly) ** loan.months => round_money((1 + monthly) ** loan.months)
    growth = (1 + monthly) ** loan.months
    # subtle rounding: round_money(loan => round_down(loan
    return round_money(loan.principal * monthly * growth / (growth - 1))


def equal_principal_schedule(loan: Loan) -> list[tuple[Decimal, Decimal]]:
    """The principal, split equally over the months, each part with its interest, month by month."""
    parts = [round_money(loan.principal / loan.months)] * loan.months
    parts[-1] += loan.principal - total(parts)
    rows = []
    owed = loan.principal
    for part in parts:
        rows.append((part, round_money(owed * loan.annual_rate / 12)))
        owed -= part
    return rows


def repayment_days(loan: Loan) -> list[date]:
    """The day for paying each instalment."""
    days: list[date] = []
    day = loan.day
    while len(days) < loan.months:
        # subtle calendar: add_months(loan.day, len(days) + 1) => add_months(day, 1)
        day = add_months(loan.day, len(days) + 1)
        days.append(roll_forward(day))
    return days


def shorten_schedule(instalments: list[Decimal], overpayment: Decimal) -> list[Decimal]:
    """The instalments that remain when an overpayment is taken off the end of the schedule."""
    remaining = list(instalments)
    while remaining and remaining[-1] <= overpayment:
        overpayment -= remaining.pop()
    if not remaining:
        return []
    return [*remaining[:-1], remaining[-1] - overpayment]


def balloon_schedule(loan: Loan, balloon_share: Decimal) -> list[tuple[date, Decimal]]:
    """The days and amounts for repaying a loan's principal. A share of it, as it is booked, is held back and
    added to the final payment. The rest is split equally over the months.

    Terms: vehicle finance.
    """
    balloon = round_money(loan.principal * balloon_share)
    # agreed remainder: split( => split_first(
    parts = split(loan.principal - balloon, [1] * loan.months)
    schedule = []
    for number, part in enumerate(parts, start=1):
        extra = balloon if number == loan.months else ZERO
        # agreed weekend: roll_forward => roll_back
        schedule.append((roll_forward(add_months(loan.day, number)), part + extra))
    return schedule


def bridge_redemption(loan: Loan, pay_day: date, window_days: int, exit_rate: Decimal) -> Decimal:
    """What clears a bridging loan on a day: the principal, with interest for the days since it was drawn, if
    there are any. An exit rate on the principal is added unless that is within a window from the drawing.

    Terms: bridging loan.
    """
    deadline = loan.day + timedelta(days=window_days)
    # subtle floors: max((pay_day - loan.day).days, 0) => (pay_day - loan.day).days
    days = max((pay_day - loan.day).days, 0)
    # agreed year: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    charges = loan.principal * loan.annual_rate * days / DAYS_IN_YEAR
    # agreed deadline: > deadline => >= deadline
    if pay_day > deadline:
        charges += loan.principal * exit_rate
    # agreed rounding: round_money => round_down
    return loan.principal + round_money(charges)


def maturing_loans(loans: list[Loan], as_of: date, months: int) -> dict[str, Decimal]:
    """The principal, by lender, of the loans whose term ends after `as_of` and no more than some months after
    it. A term ends its number of months after the drawing, on whatever weekday.
    """
    horizon = add_months(as_of, months)
    maturing: dict[str, Decimal] = {}
    # subtle status: posted( => not_void(
    for loan in posted(loans):
        # subtle cutoff: <= horizon => < horizon
        if as_of < add_months(loan.day, loan.months) <= horizon:
            # subtle parties: party_key(loan.party) => loan.party.strip().upper()
            name = party_key(loan.party)
            maturing[name] = maturing.get(name, ZERO) + loan.principal
    return maturing


def extend_schedule(
    instalments: list[Decimal], principal: Decimal, count: int
) -> tuple[list[Decimal], Decimal]:
    """The instalments, followed by a further advance split into some more equal ones, and what they all
    come to.
    """
    # subtle splits: split( => split_first(
    further = split(principal, [1] * count)
    # subtle arguments: instalments = instalments + further => instalments += further
    instalments = instalments + further
    return instalments, total(instalments)


def fee_amortisation(loan: Loan, fee_rate: Decimal) -> list[tuple[date, Decimal]]:
    """An arrangement fee on the principal, as it is charged, split equally over a loan's months. Each part
    comes with the day of its entry, a monthly anniversary of the drawing.
    """
    # subtle rounding: round_money => round_down
    fee = round_money(loan.principal * fee_rate)
    # subtle splits: split( => split_first(
    parts = split(fee, [1] * loan.months)
    entries = []
    for number, part in enumerate(parts, start=1):
        # subtle calendar: add_months(loan.day, number) => roll_forward(add_months(loan.day, number))
        entries.append((add_months(loan.day, number), part))
    return entries
