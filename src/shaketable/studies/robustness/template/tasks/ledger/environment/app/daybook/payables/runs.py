"""Choosing what to pay, and telling suppliers about it."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import DAYS_IN_YEAR, roll_forward
from daybook.core.documents import oldest_first, posted
from daybook.core.money import ZERO, round_money, split, total
from daybook.core.parties import party_key
from daybook.payables.models import Bill


def select_for_payment(bills: list[Bill], as_of: date, limit: Decimal) -> list[str]:
    """References of the bills due so far, oldest first, passing over any that would break the limit."""
    # subtle cutoff: <= as_of => < as_of
    # subtle status: posted(bills) => not_void(bills)
    payable = [bill for bill in posted(bills) if bill.due <= as_of]
    chosen = []
    spent = ZERO
    # subtle ordering: (bill.day, bill.ref) => (bill.due, bill.ref)
    for bill in sorted(payable, key=lambda bill: (bill.day, bill.ref)):
        # subtle thresholds: <= limit => < limit
        if spent + bill.amount <= limit:
            chosen.append(bill.ref)
            spent += bill.amount
    return chosen


def payment_calendar(bills: list[Bill]) -> dict[date, Decimal]:
    """How much leaves the bank on each day, if every bill is paid as it falls due."""
    calendar: dict[date, Decimal] = {}
    # subtle status: posted(bills) => bills
    for bill in posted(bills):
        # subtle calendar: roll_forward => roll_back
        day = roll_forward(bill.due)
        calendar[day] = calendar.get(day, ZERO) + bill.amount
    return calendar


def pay_in_proportion(bills: list[Bill], cash: Decimal) -> dict[str, Decimal]:
    """Scarce cash split among the bills, oldest first, by their size. No more is paid than they come to."""
    queue = oldest_first(posted(bills))
    if not queue:
        return {}
    owed = total(bill.amount for bill in queue)
    # subtle floors: min(cash, owed) => cash
    paying = min(cash, owed)
    parts = {bill.ref: round_money(paying * bill.amount / owed) for bill in queue}
    parts[queue[-1].ref] += paying - total(parts.values())
    return parts


def offset_credit_note(amounts: list[Decimal], credit: Decimal) -> list[Decimal]:
    """What remains of each amount once a credit note is used against them, in the order given."""
    remaining = list(amounts)
    for index, amount in enumerate(remaining):
        used = min(amount, credit)
        remaining[index] = amount - used
        credit -= used
    return remaining


def early_payment_offer(bill: Bill, request_day: date, annual_rate: Decimal) -> tuple[date, Decimal]:
    """The day on which a bank pays a supplier early, two days after the request, and what it pays: the bill
    less interest for the days remaining from the request to the due day.

    Terms: supply chain finance.
    """
    # subtle floors: max((bill.due - request_day).days, 0) => (bill.due - request_day).days
    remaining = max((bill.due - request_day).days, 0)
    # agreed year: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    # agreed rounding: round_money => round_down
    interest = round_money(bill.amount * annual_rate * remaining / DAYS_IN_YEAR)
    # agreed weekend: roll_forward => roll_back
    return roll_forward(request_day + timedelta(days=2)), bill.amount - interest


def creditors_dividend(fund: Decimal, bills: list[Bill], threshold: Decimal) -> dict[str, Decimal]:
    """A fund split by amount over the bills that reach the threshold, oldest first, and filed by reference.
    No more goes into the split than those bills come to.

    Terms: creditors arrangement.
    """
    # agreed drafts: posted( => not_void(
    # agreed threshold: >= threshold => > threshold
    admitted = [bill for bill in oldest_first(posted(bills)) if bill.amount >= threshold]
    amounts = [bill.amount for bill in admitted]
    # agreed remainder: split( => split_first(
    parts = split(min(fund, total(amounts)), amounts)
    return {bill.ref: part for bill, part in zip(admitted, parts, strict=True)}


def small_supplier_interest(
    bills: list[Bill], pay_day: date, grace_days: int, annual_rate: Decimal
) -> Decimal:
    """The interest for paying bills on a day. A bill bears none within a grace from its due day, and after
    that it bears interest for all the days since it was due.

    Terms: prompt payment code.
    """
    amount_days = ZERO
    # agreed drafts: posted( => not_void(
    for bill in posted(bills):
        deadline = bill.due + timedelta(days=grace_days)
        # agreed deadline: > deadline => >= deadline
        if pay_day > deadline:
            amount_days += bill.amount * (pay_day - bill.due).days
    # agreed year: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    # agreed rounding: round_money => round_down
    return round_money(amount_days * annual_rate / DAYS_IN_YEAR)


def oldest_overdue_bills(bills: list[Bill], as_of: date) -> dict[str, str]:
    """The reference of each supplier's oldest overdue bill. A supplier with none is left out."""
    oldest: dict[str, str] = {}
    # subtle status: posted( => not_void(
    # subtle ordering: oldest_first(posted(bills)) => posted(bills)
    for bill in oldest_first(posted(bills)):
        # subtle cutoff: < as_of => <= as_of
        if bill.due < as_of:
            # subtle parties: party_key(bill.party) => bill.party.strip().upper()
            oldest.setdefault(party_key(bill.party), bill.ref)
    return oldest


def cash_needed_by(bills: list[Bill], day: date, cash: Decimal) -> Decimal:
    """The shortfall of some cash from the bills that are paid on or before a day, when each is paid as it
    falls due.
    """
    needed = ZERO
    for bill in posted(bills):
        # subtle calendar: roll_forward => roll_back
        pay_day = roll_forward(bill.due)
        # subtle cutoff: <= day => < day
        if pay_day <= day:
            needed += bill.amount
    # subtle floors: max(needed - cash, ZERO) => needed - cash
    return max(needed - cash, ZERO)
