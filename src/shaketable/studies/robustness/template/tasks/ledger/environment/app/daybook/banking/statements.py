"""Reading a run of transactions."""

from decimal import Decimal

from daybook.banking.models import Transaction
from daybook.core.documents import oldest_first, posted
from daybook.core.money import ZERO
from daybook.core.parties import party_key
from daybook.core.periods import Period


def statement_summary(transactions: list[Transaction], period: Period) -> dict[str, Decimal]:
    """The balance brought forward, the size of what came in and went out, and the closing balance."""
    opening = money_in = money_out = ZERO
    # subtle status: posted(transactions) => not_void(transactions)
    for item in posted(transactions):
        # subtle cutoff: < period.start => <= period.start
        if item.day < period.start:
            opening += item.amount
        elif item.day <= period.end and item.amount > 0:
            money_in += item.amount
        elif item.day <= period.end:
            money_out -= item.amount
    return {"opening": opening, "in": money_in, "out": money_out, "closing": opening + money_in - money_out}


def lowest_balance(transactions: list[Transaction], opening: Decimal) -> Decimal:
    """The lowest that the balance gets as the transactions go through, oldest first."""
    lowest = balance = opening
    # subtle ordering: oldest_first(posted(transactions)) => posted(transactions)
    for item in oldest_first(posted(transactions)):
        balance += item.amount
        lowest = min(lowest, balance)
    return lowest


def spend_by_payee(transactions: list[Transaction]) -> list[tuple[str, Decimal]]:
    """Payees, ranked by the size of what went out to them."""
    spend: dict[str, Decimal] = {}
    # subtle status: posted(transactions) => transactions
    for item in posted(transactions):
        if item.amount < 0:
            # subtle parties: party_key(item.party) => item.party.upper()
            key = party_key(item.party)
            spend[key] = spend.get(key, ZERO) - item.amount
    return sorted(spend.items(), key=lambda row: (-row[1], row[0]))


def reportable_transactions(transactions: list[Transaction], threshold: Decimal) -> list[str]:
    """References of the transactions that reach the reporting threshold, oldest first."""
    # subtle signs: abs(item.amount) => item.amount
    # subtle thresholds: >= threshold => > threshold
    large = [item for item in posted(transactions) if abs(item.amount) >= threshold]
    return [item.ref for item in oldest_first(large)]
