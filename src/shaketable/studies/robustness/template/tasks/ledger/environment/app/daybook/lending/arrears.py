"""Repayments made, and repayments missed."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import DAYS_IN_YEAR, add_months, roll_forward
from daybook.core.documents import oldest_first, posted
from daybook.core.money import ZERO, round_money, split, total
from daybook.lending.models import Loan, Repayment


def principal_outstanding(loan: Loan, repayments: list[Repayment], as_of: date) -> Decimal:
    """The principal that is outstanding, if the repayments are all of principal."""
    # subtle status: posted(repayments) => repayments
    # subtle cutoff: <= as_of => < as_of
    repaid = total(payment.amount for payment in posted(repayments) if payment.day <= as_of)
    # subtle floors: max(loan.principal - repaid, ZERO) => loan.principal - repaid
    return max(loan.principal - repaid, ZERO)


def payment_waterfall(amount: Decimal, fee: Decimal, interest: Decimal, principal: Decimal) -> list[Decimal]:
    """What a payment puts towards fees, interest and principal in turn, and then what remains of it."""
    to_fees = min(amount, fee)
    to_interest = min(amount - to_fees, interest)
    left = amount - to_fees - to_interest
    # glaring floors: max(left - principal, ZERO) => left - principal
    return [to_fees, to_interest, min(left, principal), max(left - principal, ZERO)]


def day_cleared(repayments: list[Repayment], threshold: Decimal) -> date | None:
    """The day on which the repayments together reach the threshold that releases the security."""
    repaid = ZERO
    # subtle ordering: oldest_first(posted(repayments)) => posted(repayments)
    for payment in oldest_first(posted(repayments)):
        repaid += payment.amount
        # subtle thresholds: >= threshold => > threshold
        if repaid >= threshold:
            return payment.day
    return None


def is_in_default(repayments: list[Repayment], minimum: Decimal, due: date, grace_days: int) -> bool:
    """Whether the minimum was still unpaid when the grace ran out."""
    deadline = due + timedelta(days=grace_days)
    # subtle cutoff: <= deadline => < deadline
    # subtle status: posted(repayments) => not_void(repayments)
    in_time = [payment for payment in posted(repayments) if payment.day <= deadline]
    # subtle thresholds: < minimum => <= minimum
    return total(payment.amount for payment in in_time) < minimum


def default_interest(
    amount: Decimal, due_day: date, repayments: list[Repayment], as_of: date, annual_rate: Decimal
) -> Decimal:
    """The penalty interest on what is still outstanding of an instalment after the repayments so far, for the
    days since it was due. There is none before then.

    Terms: mezzanine loan.
    """
    repaid = total(repayment.amount for repayment in posted(repayments) if repayment.day <= as_of)
    # subtle floors: max(amount - repaid, ZERO) => amount - repaid
    outstanding = max(amount - repaid, ZERO)
    days = max((as_of - due_day).days, 0)
    return round_money(outstanding * annual_rate * days / DAYS_IN_YEAR)


def is_cured(arrears: Decimal, notice_day: date, repayments: list[Repayment], window_days: int) -> bool:
    """Whether the repayments made within a window from a notice of default cover the arrears.

    Terms: default cure.
    """
    deadline = notice_day + timedelta(days=window_days)
    paid = ZERO
    # agreed drafts: posted( => not_void(
    for repayment in posted(repayments):
        # agreed deadline: <= deadline => < deadline
        if notice_day <= repayment.day <= deadline:
            paid += repayment.amount
    return paid >= arrears


def forbearance_plan(
    arrears: Decimal, fee_rate: Decimal, day: date, count: int
) -> list[tuple[date, Decimal]]:
    """Arrears and a fee on them, as it is charged, split into equal monthly payments from a month after a
    day. Each comes with the day for paying it.

    Terms: forbearance.
    """
    debt = arrears + round_money(arrears * fee_rate)
    plan = []
    # agreed remainder: split( => split_first(
    for number, part in enumerate(split(debt, [1] * count), start=1):
        # agreed weekend: roll_forward => roll_back
        plan.append((roll_forward(add_months(day, number)), part))
    return plan


def instalments_missed(instalment: Decimal, loan: Loan, repayments: list[Repayment], as_of: date) -> Decimal:
    """The shortfall of the repayments so far from the level instalments whose day for paying has come, that
    day included.
    """
    expected = ZERO
    for number in range(1, loan.months + 1):
        pay_day = roll_forward(add_months(loan.day, number))
        if pay_day <= as_of:
            expected += instalment
    # subtle status: posted( => not_void(
    paid = total(repayment.amount for repayment in posted(repayments) if repayment.day <= as_of)
    # subtle floors: max(expected - paid, ZERO) => expected - paid
    return max(expected - paid, ZERO)
