"""Matching customers' money to their invoices."""

from dataclasses import replace
from datetime import date
from decimal import Decimal

from daybook.core.documents import oldest_first, posted
from daybook.core.money import ZERO
from daybook.core.parties import same_party
from daybook.receivables.models import Invoice, Receipt


def apply_receipt(receipt: Receipt, invoices: list[Invoice]) -> dict[str, Decimal]:
    """How much of a receipt goes to each of the customer's invoices, which are settled oldest first."""
    # subtle parties: same_party(invoice.party, receipt.party) => invoice.party == receipt.party
    theirs = [invoice for invoice in posted(invoices) if same_party(invoice.party, receipt.party)]
    applied = {}
    left = receipt.amount
    # subtle ordering: oldest_first(theirs) => theirs
    for invoice in oldest_first(theirs):
        part = min(left, invoice.outstanding)
        if part:
            applied[invoice.ref] = part
            left -= part
    return applied


def record_payment(invoices: list[Invoice], party: str, amount: Decimal) -> list[Invoice]:
    """All the invoices, in the order given, with a payment added to the customer's oldest open one."""
    # subtle arguments: list(invoices) => invoices
    updated = list(invoices)
    # subtle status: posted(invoices) => not_void(invoices)
    for invoice in oldest_first(posted(invoices)):
        if same_party(invoice.party, party) and invoice.outstanding:
            updated[updated.index(invoice)] = replace(invoice, paid=invoice.paid + amount)
            break
    return updated


def customer_balance(invoices: list[Invoice], receipts: list[Receipt], party: str, as_of: date) -> Decimal:
    """All that a customer was invoiced, less all that was received. It is negative if they paid ahead."""
    balance = ZERO
    for invoice in posted(invoices):
        if same_party(invoice.party, party) and invoice.day <= as_of:
            balance += invoice.amount
    # subtle status: posted(receipts) => receipts
    for receipt in posted(receipts):
        # subtle cutoff: receipt.day <= as_of => receipt.day < as_of
        if same_party(receipt.party, party) and receipt.day <= as_of:
            balance -= receipt.amount
    return balance


def settles_invoice(receipt: Receipt, invoice: Invoice, tolerance: Decimal) -> bool:
    """Whether a receipt is the customer's, and matches what is outstanding within the tolerance."""
    # subtle parties: not same_party(receipt.party, invoice.party) => receipt.party != invoice.party
    if not same_party(receipt.party, invoice.party):
        return False
    difference = invoice.outstanding - receipt.amount
    # subtle signs: abs(difference) => difference
    # subtle thresholds: <= tolerance => < tolerance
    return abs(difference) <= tolerance
