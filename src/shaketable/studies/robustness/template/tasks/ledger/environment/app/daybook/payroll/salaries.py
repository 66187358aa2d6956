"""Annual salaries, and the days on which they are paid."""

from datetime import date
from decimal import Decimal

from daybook.core.dates import DAYS_IN_YEAR, add_months, roll_back
from daybook.core.money import round_money, split
from daybook.core.parties import party_key
from daybook.core.periods import Period, shared_days
from daybook.payroll.models import Employee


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
    # subtle splits: split(pool, salaries) => [round_money(pool * pay / total(salaries)) for pay in salaries]
    return split(pool, salaries)
