"""Holiday, sickness and leaving."""

from datetime import date
from decimal import Decimal

from daybook.core.dates import add_months, month_end, roll_back
from daybook.core.documents import oldest_first, posted
from daybook.core.money import ZERO, round_money, total
from daybook.core.parties import same_party
from daybook.core.periods import Period
from daybook.payroll.models import Payslip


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
