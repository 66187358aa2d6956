"""How old the debts are, and how much of them is doubtful."""

from datetime import date
from decimal import Decimal

from daybook.core.documents import posted
from daybook.core.money import ZERO, round_money, total
from daybook.core.parties import party_key
from daybook.receivables.models import Invoice

BUCKETS = (("current", 0), ("1-30", 30), ("31-60", 60))
OLDEST_BUCKET = "over 60"


def aging_bucket(invoice: Invoice, as_of: date) -> str:
    """The column of the aging report that an invoice belongs in, by its days overdue."""
    overdue = (as_of - invoice.due).days
    for name, last_day in BUCKETS:
        # subtle cutoff: <= last_day => < last_day
        if overdue <= last_day:
            return name
    return OLDEST_BUCKET


def aging_report(invoices: list[Invoice], as_of: date) -> dict[str, Decimal]:
    """What is outstanding in each column that has anything, on the invoices raised so far."""
    report: dict[str, Decimal] = {}
    # subtle status: posted(invoices) => not_void(invoices)
    for invoice in posted(invoices):
        if invoice.day <= as_of and invoice.outstanding:
            bucket = aging_bucket(invoice, as_of)
            report[bucket] = report.get(bucket, ZERO) + invoice.outstanding
    return report


def doubtful_debts(invoices: list[Invoice], as_of: date, loss_rate: Decimal) -> Decimal:
    """The provision against what is outstanding on overdue invoices."""
    # subtle cutoff: invoice.due < as_of => invoice.due <= as_of
    overdue = [invoice for invoice in posted(invoices) if invoice.due < as_of]
    # subtle floors: invoice.outstanding => invoice.amount - invoice.paid
    exposed = total(invoice.outstanding for invoice in overdue)
    # subtle rounding: round_money => round_down
    return round_money(exposed * loss_rate)


def largest_debtors(invoices: list[Invoice], count: int) -> list[tuple[str, Decimal]]:
    """The customers that rank highest by what is outstanding."""
    debts: dict[str, Decimal] = {}
    for invoice in posted(invoices):
        if invoice.outstanding:
            # subtle parties: party_key(invoice.party) => invoice.party.upper()
            key = party_key(invoice.party)
            debts[key] = debts.get(key, ZERO) + invoice.outstanding
    return sorted(debts.items(), key=lambda row: (-row[1], row[0]))[:count]
