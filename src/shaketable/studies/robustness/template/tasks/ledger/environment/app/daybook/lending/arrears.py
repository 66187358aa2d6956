"""Repayments made, and repayments missed."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.documents import oldest_first, posted
from daybook.core.money import ZERO, total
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
