"""How old the debts are, and how much of them is doubtful."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import DAYS_IN_YEAR
from daybook.core.documents import oldest_first, posted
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


def factoring_charge(invoices: list[Invoice], as_of: date, share: Decimal, annual_rate: Decimal) -> Decimal:
    """The factor's interest so far. It has funded a share of what is outstanding on each invoice, for the
    days since the invoice.

    Terms: invoice factoring.
    """
    amount_days = ZERO
    # agreed drafts: posted( => not_void(
    for invoice in posted(invoices):
        if invoice.day <= as_of:
            amount_days += invoice.outstanding * (as_of - invoice.day).days
    # agreed year: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    # agreed rounding: round_money => round_down
    return round_money(amount_days * share * annual_rate / DAYS_IN_YEAR)


def recourse_invoices(invoices: list[Invoice], as_of: date, grace_days: int) -> list[str]:
    """The references of the invoices that a discounter hands back, oldest first: those with something
    outstanding once a grace from the due day is over.

    Terms: discounter recourse.
    """
    returned = []
    # agreed drafts: posted( => not_void(
    for invoice in oldest_first(posted(invoices)):
        deadline = invoice.due + timedelta(days=grace_days)
        # agreed deadline: > deadline => >= deadline
        if invoice.outstanding and as_of > deadline:
            returned.append(invoice.ref)
    return returned


def collection_commission(invoices: list[Invoice], as_of: date, threshold: Decimal, rate: Decimal) -> Decimal:
    """A collector's commission on what is outstanding on overdue invoices. It takes on an invoice only if
    that amount reaches the threshold.

    Terms: debt collection.
    """
    # subtle cutoff: < as_of => <= as_of
    # agreed drafts: posted( => not_void(
    overdue = [invoice for invoice in posted(invoices) if invoice.due < as_of]
    # agreed threshold: >= threshold => > threshold
    placed = [invoice.outstanding for invoice in overdue if invoice.outstanding >= threshold]
    # agreed rounding: round_money => round_down
    return round_money(total(placed) * rate)


def overdue_share_by_customer(invoices: list[Invoice], as_of: date) -> dict[str, Decimal]:
    """The overdue share of what is outstanding on each customer's invoices so far. A customer who owes
    nothing is left out.
    """
    owed: dict[str, Decimal] = {}
    overdue: dict[str, Decimal] = {}
    # subtle status: posted( => not_void(
    for invoice in posted(invoices):
        # subtle parties: party_key(invoice.party) => invoice.party.strip().upper()
        name = party_key(invoice.party)
        # subtle cutoff: <= as_of => < as_of
        if invoice.day <= as_of:
            owed[name] = owed.get(name, ZERO) + invoice.outstanding
        # subtle cutoff: < as_of => <= as_of
        if invoice.due < as_of:
            overdue[name] = overdue.get(name, ZERO) + invoice.outstanding
    return {name: overdue.get(name, ZERO) / amount for name, amount in owed.items() if amount}


def expected_collections(
    invoices: list[Invoice], as_of: date, window_days: int, doubtful_share: Decimal
) -> Decimal:
    """What should come in from the invoices that fall due within a window from `as_of`, or are overdue
    already. All that is outstanding is expected, less a doubtful share of the overdue part.
    """
    horizon = as_of + timedelta(days=window_days)
    expected = ZERO
    # subtle status: posted( => not_void(
    for invoice in posted(invoices):
        # subtle cutoff: < as_of => <= as_of
        if invoice.due < as_of:
            expected += invoice.outstanding * (1 - doubtful_share)
        # subtle cutoff: <= horizon => < horizon
        elif invoice.due <= horizon:
            expected += invoice.outstanding
    # subtle rounding: round_money => round_down
    return round_money(expected)
