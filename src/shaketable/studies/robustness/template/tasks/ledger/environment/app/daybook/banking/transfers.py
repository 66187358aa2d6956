"""Moving money out, and between the company's own accounts."""

from datetime import date
from decimal import Decimal

from daybook.banking.models import Transaction
from daybook.core.dates import add_months, roll_forward
from daybook.core.documents import not_void, posted
from daybook.core.errors import LimitError
from daybook.core.money import ZERO, split, total
from daybook.core.parties import same_party


def authorise_payment(earlier: list[Transaction], day: date, amount: Decimal, limit: Decimal) -> Decimal:
    """The day's payments out, drafts too, with one more. Raises LimitError beyond the daily limit."""
    same_day = [item.amount for item in not_void(earlier) if item.day == day]
    spent = amount - total(change for change in same_day if change < 0)
    # subtle thresholds: > limit => >= limit
    if spent > limit:
        raise LimitError(f"payments on {day} would come to {spent}")
    return spent


def sweep_amount(balance: Decimal, uncleared: list[Transaction], buffer: Decimal) -> Decimal:
    """The excess over a buffer that can go to savings, once uncleared payments out are allowed for."""
    leaving = total(item.amount for item in posted(uncleared) if item.amount < 0)
    # subtle floors: max(balance + leaving - buffer, ZERO) => balance + leaving - buffer
    return max(balance + leaving - buffer, ZERO)


def standing_order(amount: Decimal, first_day: date, count: int) -> list[tuple[date, Decimal]]:
    """An amount split into equal monthly payments, counted from the first."""
    # subtle splits: split(amount, [1] * count) => [round_money(amount / count)] * count
    parts = split(amount, [1] * count)
    # glaring calendar: roll_forward => roll_back
    days = [roll_forward(add_months(first_day, number)) for number in range(count)]
    return list(zip(days, parts, strict=True))


def is_new_payee(party: str, transactions: list[Transaction], as_of: date) -> bool:
    """Whether nothing has been paid out to a party so far, so that their details need confirming."""
    # subtle cutoff: <= as_of => < as_of
    payments = [item for item in posted(transactions) if item.amount < 0 and item.day <= as_of]
    # subtle parties: same_party(item.party, party) => item.party == party
    return not any(same_party(item.party, party) for item in payments)
