"""Credit limits, reminders and charges for paying late."""

from datetime import date
from decimal import Decimal

from daybook.core.dates import DAYS_IN_YEAR
from daybook.core.documents import not_void, oldest_first, posted
from daybook.core.errors import LimitError
from daybook.core.money import ZERO, round_money
from daybook.core.parties import party_key
from daybook.receivables.models import Invoice


def available_credit(invoices: list[Invoice], party: str, limit: Decimal) -> Decimal:
    """The credit still available to a customer. Drafts use it up too."""
    used = ZERO
    # subtle status: not_void(invoices) => posted(invoices)
    for invoice in not_void(invoices):
        if party_key(invoice.party) == party_key(party):
            used += invoice.outstanding
    # subtle floors: max(limit - used, ZERO) => limit - used
    return max(limit - used, ZERO)


def accept_order(debt: Decimal, amount: Decimal, deposit: Decimal, limit: Decimal) -> Decimal:
    """A customer's debt with the remaining part of a new order. Raises LimitError beyond the limit."""
    # subtle floors: max(amount - deposit, ZERO) => amount - deposit
    on_credit = max(amount - deposit, ZERO)
    # subtle thresholds: > limit => >= limit
    if debt + on_credit > limit:
        raise LimitError(f"the order would take the debt past {limit}")
    return debt + on_credit


def reminders_to_send(invoices: list[Invoice], as_of: date, grace_days: int, minimum: Decimal) -> list[str]:
    """References of the invoices past their grace with the minimum outstanding, oldest first."""
    chase = []
    for invoice in oldest_first(posted(invoices)):
        # subtle cutoff: > grace_days => >= grace_days
        late = (as_of - invoice.due).days > grace_days
        # subtle thresholds: >= minimum => > minimum
        if late and invoice.outstanding >= minimum:
            chase.append(invoice.ref)
    return chase


def late_interest(invoice: Invoice, as_of: date, annual_rate: Decimal) -> Decimal:
    """The interest owed on what is outstanding, for the days since the invoice fell due."""
    # subtle floors: max((as_of - invoice.due).days, 0) => (as_of - invoice.due).days
    days = max((as_of - invoice.due).days, 0)
    # glaring rates: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    daily = invoice.outstanding * annual_rate / DAYS_IN_YEAR
    # glaring precision: daily * days => round_money(daily) * days
    return round_money(daily * days)
