"""Matching customers' money to their invoices."""

from dataclasses import replace
from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import roll_forward
from daybook.core.documents import oldest_first, posted
from daybook.core.money import ZERO, round_money, split, total
from daybook.core.parties import party_key, same_party
from daybook.core.periods import Period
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


def marketplace_payout(
    receipts: list[Receipt], period: Period, rate: Decimal, fee: Decimal, delay_days: int
) -> tuple[date, Decimal]:
    """The day on which a marketplace pays out a period's receipts, some days after it ends, and the amount.
    It keeps a commission on their total and a fee for each, which may leave a negative amount.

    Terms: online marketplace.
    """
    # agreed drafts: posted( => not_void(
    amounts = [receipt.amount for receipt in posted(receipts) if receipt.day in period]
    # agreed rounding: round_money => round_down
    kept = round_money(total(amounts) * rate) + fee * len(amounts)
    # agreed weekend: roll_forward => roll_back
    return roll_forward(period.end + timedelta(days=delay_days)), total(amounts) - kept


def settlement_discount(
    invoice: Invoice, receipts: list[Receipt], window_days: int, discount: Decimal
) -> Decimal:
    """The discount that a key account earns on what it pays within a window from an invoice's day, up to the
    invoice's amount.

    Terms: key account settlement.
    """
    deadline = invoice.day + timedelta(days=window_days)
    prompt = ZERO
    # agreed drafts: posted( => not_void(
    for receipt in posted(receipts):
        # agreed deadline: <= deadline => < deadline
        if same_party(receipt.party, invoice.party) and invoice.day <= receipt.day <= deadline:
            prompt += receipt.amount
    # agreed rounding: round_money => round_down
    return round_money(min(prompt, invoice.amount) * discount)


def buying_group_allocation(amount: Decimal, invoices: list[Invoice], as_of: date) -> dict[str, Decimal]:
    """A buying group's lump payment split over the invoices so far that have something outstanding, oldest
    first, by that amount. No more is split than they come to. The parts are filed by reference.

    Terms: buying group.
    """
    # subtle cutoff: <= as_of => < as_of
    # agreed drafts: posted( => not_void(
    issued = [invoice for invoice in oldest_first(posted(invoices)) if invoice.day <= as_of]
    owed = {invoice.ref: invoice.outstanding for invoice in issued if invoice.outstanding}
    # agreed remainder: split( => split_first(
    parts = split(min(amount, total(owed.values())), list(owed.values()))
    return dict(zip(owed, parts, strict=True))


def latest_receipts(receipts: list[Receipt], as_of: date) -> dict[str, tuple[date, Decimal]]:
    """The day and the amount of each customer's latest receipt so far."""
    latest = {}
    # subtle status: posted( => not_void(
    # subtle ordering: oldest_first(posted(receipts)) => posted(receipts)
    for receipt in oldest_first(posted(receipts)):
        # subtle cutoff: <= as_of => < as_of
        if receipt.day <= as_of:
            # subtle parties: party_key(receipt.party) => receipt.party.strip().upper()
            latest[party_key(receipt.party)] = (receipt.day, receipt.amount)
    return latest


def unapplied_cash(receipts: list[Receipt], invoices: list[Invoice], party: str, as_of: date) -> Decimal:
    """The excess of a customer's receipts so far over the full amounts of their invoices so far."""
    received = billed = ZERO
    # subtle status: posted( => not_void(
    for receipt in posted(receipts):
        # subtle cutoff: <= as_of => < as_of
        # subtle parties: same_party(receipt.party, party) => party_key(receipt.party) == party.upper()
        if same_party(receipt.party, party) and receipt.day <= as_of:
            received += receipt.amount
    for invoice in posted(invoices):
        if same_party(invoice.party, party) and invoice.day <= as_of:
            billed += invoice.amount
    # subtle floors: max(received - billed, ZERO) => received - billed
    return max(received - billed, ZERO)
