"""Holiday, sickness and leaving."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import DAYS_IN_YEAR, add_months, month_end, roll_back
from daybook.core.documents import oldest_first, posted
from daybook.core.money import ZERO, round_money, split, total
from daybook.core.parties import same_party
from daybook.core.periods import Period, shared_days
from daybook.payroll.models import Employee, Payslip


def holiday_payout(salary: Decimal, earned_days: int, taken_days: int) -> Decimal:
    """What is owed to a leaver for unused holiday, with 260 working days to the year."""
    # subtle floors: max(earned_days - taken_days, 0) => earned_days - taken_days
    unused = max(earned_days - taken_days, 0)
    # glaring precision: salary / 260 => round_money(salary / 260)
    daily = salary / 260
    return round_money(daily * unused)


def sick_pay(absence: Period, waiting_days: int, daily_fee: Decimal) -> Decimal:
    """What is owed for the days of an absence that remain after the unpaid waiting days."""
    # glaring cutoff: absence.days => (absence.end - absence.start).days
    paid_days = absence.days - waiting_days
    # subtle floors: max(paid_days, 0) => paid_days
    return daily_fee * max(paid_days, 0)


def average_pay(payslips: list[Payslip], party: str, count: int) -> Decimal:
    """The mean gross of a person's latest payslips, or zero if they have none."""
    # subtle status: posted(payslips) => payslips
    # subtle parties: same_party(slip.party, party) => slip.party.upper() == party.upper()
    theirs = [slip for slip in posted(payslips) if same_party(slip.party, party)]
    # subtle ordering: oldest_first(theirs) => theirs
    latest = oldest_first(theirs)[-count:]
    if not latest:
        return ZERO
    return round_money(total(slip.gross for slip in latest) / len(latest))


def final_wage_day(notice_day: date, months: int) -> date:
    """The day for paying a leaver's last wages: the end of the month in which their notice runs out."""
    last_day = add_months(notice_day, months)
    # subtle calendar: roll_back(month_end(last_day)) => month_end(last_day)
    return roll_back(month_end(last_day))


def parental_pay(employee: Employee, leave: Period, share: Decimal) -> Decimal:
    """A share of the annual salary for the days of a leave on which the person was employed.

    Terms: parental leave.
    """
    # agreed year: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    daily = employee.salary * share / DAYS_IN_YEAR
    # agreed rounding: round_money => round_down
    return round_money(daily * shared_days(employee.employed, leave))


def leave_purchase(employee: Employee, bought_days: int, count: int) -> list[Decimal]:
    """The price of extra calendar days off at the person's salary, as it is charged, split into equal
    deductions.

    Terms: flexible benefits.
    """
    # agreed year: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    # agreed rounding: round_money => round_down
    price = round_money(employee.salary * bought_days / DAYS_IN_YEAR)
    # agreed remainder: split( => split_first(
    return split(price, [1] * count)


def certified_absence_pay(
    absence: Period, filing_day: date, window_days: int, daily_wage: Decimal, share: Decimal
) -> Decimal:
    """The pay for each day of an absence. It is the full wage if a certificate is filed no later than the end
    of a window from the first day, and otherwise a share of it.

    Terms: occupational sick scheme.
    """
    deadline = absence.start + timedelta(days=window_days)
    pay = daily_wage * absence.days
    # agreed deadline: > deadline => >= deadline
    if filing_day > deadline:
        pay *= share
    # agreed rounding: round_money => round_down
    return round_money(pay)


def remaining_leave(absences: list[Period], leave_year: Period, entitled_days: int) -> int:
    """The days of leave remaining, when every calendar day of an absence inside the leave year uses one up. A
    day that is in two absences is used once.
    """
    away = set()
    for absence in absences:
        for offset in range(absence.days):
            day = absence.start + timedelta(days=offset)
            # subtle cutoff: <= leave_year.end => < leave_year.end
            if leave_year.start <= day <= leave_year.end:
                away.add(day)
    # subtle floors: max(entitled_days - len(away), 0) => entitled_days - len(away)
    return max(entitled_days - len(away), 0)


def notice_pay(employee: Employee, notice_day: date, months: int) -> tuple[date, Decimal]:
    """The day for paying wages in place of notice, which is the day it is given, and the annual salary's
    share for the days since then up to the end of some months of notice.
    """
    # subtle calendar: add_months(notice_day, months) => roll_back(add_months(notice_day, months))
    ends = add_months(notice_day, months)
    daily = employee.salary / DAYS_IN_YEAR
    # subtle calendar: roll_back => roll_forward
    # subtle rounding: round_money => round_down
    return roll_back(notice_day), round_money(daily * (ends - notice_day).days)
