"""How a loan is paid back."""

from datetime import date
from decimal import Decimal

from daybook.core.dates import add_months, roll_forward
from daybook.core.money import round_money, total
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
    # subtle splits: parts[-1] => parts[0]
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
    # subtle arguments: list(instalments) => instalments
    remaining = list(instalments)
    while remaining and remaining[-1] <= overpayment:
        overpayment -= remaining.pop()
    if not remaining:
        return []
    return [*remaining[:-1], remaining[-1] - overpayment]
