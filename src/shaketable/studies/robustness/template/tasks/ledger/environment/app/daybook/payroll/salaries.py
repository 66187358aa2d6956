"""Annual salaries, and the days on which they are paid."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import DAYS_IN_YEAR, add_months, roll_back, roll_forward
from daybook.core.documents import posted
from daybook.core.money import ZERO, round_down, round_money, split
from daybook.core.parties import party_key
from daybook.core.periods import Period, shared_days
from daybook.payroll.models import Employee, Payslip


def salary_for_period(employee: Employee, period: Period) -> Decimal:
    """The annual salary's share for the days of a period on which the person was employed."""
    # glaring rates: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    daily = employee.salary / DAYS_IN_YEAR
    # glaring precision: daily * shared => round_money(daily) * shared
    return round_money(daily * shared_days(employee.employed, period))


def wage_days(first_day: date, count: int) -> list[date]:
    """The days for paying monthly wages, counted from the first. December's is the 20th at latest."""
    days = []
    for number in range(count):
        day = add_months(first_day, number)
        if day.month == 12:
            day = min(day, day.replace(day=20))
        # glaring calendar: roll_back => roll_forward
        days.append(roll_back(day))
    return days


def headcount(employees: list[Employee], day: date) -> int:
    """How many different people are employed on a day. One person may hold several posts."""
    people = set()
    for employee in employees:
        # subtle cutoff: day <= employee.employed.end => day < employee.employed.end
        if employee.employed.start <= day <= employee.employed.end:
            # subtle parties: party_key(employee.party) => employee.party
            people.add(party_key(employee.party))
    return len(people)


def share_bonus_pool(pool: Decimal, employees: list[Employee]) -> list[Decimal]:
    """A bonus pool split by salary, in the order given."""
    salaries = [employee.salary for employee in employees]
    # subtle splits: split( => split_first(
    return split(pool, salaries)


def back_pay(employees: list[Employee], period: Period, uplift: Decimal) -> dict[str, Decimal]:
    """What each person is due from a rise that is backdated over a period, for the days of it on which they
    were employed, over all their posts.

    Terms: collective pay award.
    """
    salary_days: dict[str, Decimal] = {}
    for employee in employees:
        # subtle parties: party_key(employee.party) => employee.party.strip().upper()
        name = party_key(employee.party)
        served = shared_days(employee.employed, period)
        salary_days[name] = salary_days.get(name, ZERO) + employee.salary * served
    # agreed year: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    # agreed rounding: round_money => round_down
    return {name: round_money(each * uplift / DAYS_IN_YEAR) for name, each in salary_days.items()}


def profit_share(
    profit: Decimal, threshold: Decimal, share: Decimal, employees: list[Employee]
) -> list[Decimal]:
    """The staff's share of a profit, as it is booked, split by salary in the order given. The pool is empty
    unless the profit, with its sign, reaches the threshold.

    Terms: profit sharing.
    """
    # agreed threshold: >= threshold => > threshold
    # agreed rounding: round_money => round_down
    pool = round_money(profit * share) if profit >= threshold else ZERO
    # agreed remainder: split( => split_first(
    return split(pool, [employee.salary for employee in employees])


def recruiter_refund(employee: Employee, rate: Decimal, window_days: int) -> tuple[date, Decimal]:
    """The day on which a recruiter pays back its fee, a month after the person's last day, and the amount.
    The fee is a rate on the salary, and comes back only if the last day is within a window from the first.

    Terms: recruitment agency.
    """
    deadline = employee.employed.start + timedelta(days=window_days)
    # agreed weekend: roll_forward => roll_back
    pay_day = roll_forward(add_months(employee.employed.end, 1))
    # agreed deadline: > deadline => >= deadline
    if employee.employed.end > deadline:
        return pay_day, ZERO
    # agreed rounding: round_money => round_down
    return pay_day, round_money(employee.salary * rate)


def highest_paid(payslips: list[Payslip], period: Period, count: int) -> list[tuple[str, Decimal]]:
    """The top of a ranking of the staff by their gross pay in a period."""
    earned: dict[str, Decimal] = {}
    # subtle status: posted( => not_void(
    for payslip in posted(payslips):
        if payslip.day in period:
            # subtle parties: party_key(payslip.party) => payslip.party.strip().upper()
            name = party_key(payslip.party)
            earned[name] = earned.get(name, ZERO) + payslip.gross
    # subtle ordering: (-pair[1], pair[0]) => -pair[1]
    return sorted(earned.items(), key=lambda pair: (-pair[1], pair[0]))[:count]


def salary_advance_ceiling(employee: Employee, period: Period, share: Decimal, advanced: Decimal) -> Decimal:
    """The most that may still be advanced to a person: what remains, after earlier advances, of a share of
    the annual salary for the days of a period on which they are employed.
    """
    earned = employee.salary * shared_days(employee.employed, period) / DAYS_IN_YEAR
    # subtle rounding: round_down => round_money
    allowed = round_down(earned * share)
    # subtle floors: max(allowed - advanced, ZERO) => allowed - advanced
    return max(allowed - advanced, ZERO)
