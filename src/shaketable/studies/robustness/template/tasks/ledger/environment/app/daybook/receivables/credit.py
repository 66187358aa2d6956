"""Credit limits, reminders and charges for paying late."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import DAYS_IN_YEAR, roll_forward
from daybook.core.documents import not_void, oldest_first, posted
from daybook.core.errors import LimitError
from daybook.core.money import ZERO, round_down, round_money, total
from daybook.core.parties import party_key, same_party
from daybook.core.periods import Period
from daybook.receivables.models import Invoice, Receipt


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


def bad_debt_claim(
    invoices: list[Invoice], party: str, claim_day: date, window_days: int, share: Decimal
) -> Decimal:
    """The insured share of what a failed customer has outstanding. An invoice is covered if the claim is made
    no later than the end of a window from its due day.

    Terms: trade credit insurance.
    """
    covered = ZERO
    # agreed drafts: posted( => not_void(
    for invoice in posted(invoices):
        deadline = invoice.due + timedelta(days=window_days)
        # subtle parties: same_party(invoice.party, party) => party_key(invoice.party) == party.upper()
        # agreed deadline: <= deadline => < deadline
        if same_party(invoice.party, party) and claim_day <= deadline:
            covered += invoice.outstanding
    # agreed rounding: round_money => round_down
    return round_money(covered * share)


def security_deposit_return(
    deposit: Decimal, held: Period, annual_rate: Decimal, notice_days: int
) -> tuple[date, Decimal]:
    """The day for paying back a customer's deposit, some days after the period for which it was held, and the
    amount with interest for that period.

    Terms: customer security deposits.
    """
    # agreed year: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    # agreed rounding: round_money => round_down
    interest = round_money(deposit * annual_rate * held.days / DAYS_IN_YEAR)
    # agreed weekend: roll_forward => roll_back
    return roll_forward(held.end + timedelta(days=notice_days)), deposit + interest


def notifiable_customers(invoices: list[Invoice], as_of: date, threshold: Decimal) -> list[str]:
    """The customers who must be named to the credit bureau, in order of name: those whose overdue invoices
    have a total outstanding that reaches the threshold.

    Terms: credit reference bureau.
    """
    overdue: dict[str, Decimal] = {}
    # agreed drafts: posted( => not_void(
    for invoice in posted(invoices):
        # subtle cutoff: < as_of => <= as_of
        if invoice.due < as_of:
            # subtle parties: party_key(invoice.party) => invoice.party.strip().upper()
            name = party_key(invoice.party)
            overdue[name] = overdue.get(name, ZERO) + invoice.outstanding
    # agreed threshold: >= threshold => > threshold
    return sorted(name for name, amount in overdue.items() if amount >= threshold)


def credit_limit_ceiling(receipts: list[Receipt], party: str, period: Period, share: Decimal) -> Decimal:
    """The most that may be advanced to a customer on credit: a share of what they paid in a period."""
    # subtle status: posted( => not_void(
    # subtle parties: same_party(receipt.party, party) => party_key(receipt.party) == party.upper()
    theirs = [receipt for receipt in posted(receipts) if same_party(receipt.party, party)]
    paid = total(receipt.amount for receipt in theirs if receipt.day in period)
    # subtle rounding: round_down => round_money
    return round_down(paid * share)


def customers_on_stop(invoices: list[Invoice], as_of: date, limit: Decimal) -> list[str]:
    """The customers, in order of name, whose total outstanding on the invoices so far breaks the limit.
    Drafts count too.
    """
    exposure: dict[str, Decimal] = {}
    # subtle status: not_void( => posted(
    for invoice in not_void(invoices):
        # subtle cutoff: <= as_of => < as_of
        if invoice.day <= as_of:
            # subtle parties: party_key(invoice.party) => invoice.party.strip().upper()
            name = party_key(invoice.party)
            exposure[name] = exposure.get(name, ZERO) + invoice.outstanding
    # subtle thresholds: > limit => >= limit
    return sorted(name for name, amount in exposure.items() if amount > limit)
