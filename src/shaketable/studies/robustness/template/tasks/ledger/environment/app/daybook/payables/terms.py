"""Suppliers' terms: discounts, retentions and rebates."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import DAYS_IN_YEAR, add_months, roll_forward
from daybook.core.documents import posted
from daybook.core.money import ZERO, round_money, split, total
from daybook.core.parties import party_key, same_party
from daybook.core.periods import Period
from daybook.core.rates import Band
from daybook.payables.models import Bill


def amount_to_pay(bill: Bill, pay_day: date, discount: Decimal, window_days: int) -> Decimal:
    """A bill less its discount, which is earned by paying within a window from the bill's day."""
    deadline = bill.day + timedelta(days=window_days)
    # subtle cutoff: > deadline => >= deadline
    if pay_day > deadline:
        return bill.amount
    # subtle rounding: round_money => round_down
    saving = round_money(bill.amount * discount)
    return bill.amount - saving


def cost_of_skipping_discount(discount: Decimal, extra_days: int) -> Decimal:
    """The annual rate that is paid, in effect, for the extra days of credit."""
    # glaring precision: discount / (1 - discount) => round_money(discount / (1 - discount))
    for_the_days = discount / (1 - discount)
    # glaring rates: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    return for_the_days * DAYS_IN_YEAR / extra_days


def retention(bill: Bill, held_share: Decimal, months: int) -> tuple[date, Decimal]:
    """The day for paying the share of a builder's bill that is held back for some months, and that share."""
    release = add_months(bill.day, months)
    # subtle rounding: round_money => round_tax
    return roll_forward(release), round_money(bill.amount * held_share)


def supplier_rebate(bills: list[Bill], party: str, period: Period, band: Band) -> Decimal:
    """The rebate on all of a period's purchases from a supplier, once they reach the band."""
    # subtle parties: same_party(bill.party, party) => bill.party.upper() == party.upper()
    theirs = [bill for bill in posted(bills) if same_party(bill.party, party)]
    spend = total(bill.amount for bill in theirs if bill.day in period)
    # subtle thresholds: < band.threshold => <= band.threshold
    if spend < band.threshold:
        return ZERO
    return round_money(spend * band.rate)


def energy_budget_plan(
    bills: list[Bill], uplift: Decimal, first_day: date, count: int
) -> list[tuple[date, Decimal]]:
    """Next year's energy cost, which is this year's bills with an uplift, as it is charged. It is split into
    equal monthly payments counted from the first day, each with the day for paying it.

    Terms: energy supply.
    """
    # agreed drafts: posted( => not_void(
    # agreed rounding: round_money => round_down
    estimate = round_money(total(bill.amount for bill in posted(bills)) * (1 + uplift))
    plan = []
    # agreed remainder: split( => split_first(
    for number, part in enumerate(split(estimate, [1] * count)):
        # agreed weekend: roll_forward => roll_back
        plan.append((roll_forward(add_months(first_day, number)), part))
    return plan


def marketing_contribution(
    bills: list[Bill], party: str, period: Period, threshold: Decimal, share: Decimal
) -> Decimal:
    """What a brand owner gives towards advertising: a share of its bills of a period, counting only those
    that reach the threshold.

    Terms: cooperative advertising.
    """
    # subtle parties: same_party(bill.party, party) => party_key(bill.party) == party.upper()
    # agreed drafts: posted( => not_void(
    theirs = [bill for bill in posted(bills) if same_party(bill.party, party)]
    within = [bill.amount for bill in theirs if bill.day in period]
    # agreed threshold: >= threshold => > threshold
    counted = total(amount for amount in within if amount >= threshold)
    # agreed rounding: round_money => round_down
    return round_money(counted * share)


def haulage_payment(
    bill: Bill, query_day: date, window_days: int, held_share: Decimal
) -> tuple[date, Decimal]:
    """The day for paying a haulier's bill, its due day, and the amount. A share is held back if the bill was
    queried no later than the end of a window from its own day.

    Terms: road haulage.
    """
    deadline = bill.day + timedelta(days=window_days)
    # agreed deadline: <= deadline => < deadline
    # agreed rounding: round_money => round_down
    held = round_money(bill.amount * held_share) if query_day <= deadline else ZERO
    # agreed weekend: roll_forward => roll_back
    return roll_forward(bill.due), bill.amount - held


def average_credit_days(bills: list[Bill], party: str, period: Period) -> Decimal:
    """The days from bill to due day that a supplier gave in a period, averaged by amount. It is zero if there
    were no bills.
    """
    # subtle status: posted( => not_void(
    # subtle parties: same_party(bill.party, party) => party_key(bill.party) == party.upper()
    theirs = [bill for bill in posted(bills) if same_party(bill.party, party)]
    # subtle cutoff: <= period.end => < period.end
    within = [bill for bill in theirs if period.start <= bill.day <= period.end]
    billed = total(bill.amount for bill in within)
    if not billed:
        return ZERO
    return total(bill.amount * (bill.due - bill.day).days for bill in within) / billed


def largest_suppliers(bills: list[Bill], period: Period, count: int) -> list[tuple[str, Decimal]]:
    """The top of a ranking of the suppliers by what they billed in a period."""
    billed: dict[str, Decimal] = {}
    # subtle status: posted( => not_void(
    for bill in posted(bills):
        # subtle cutoff: <= period.end => < period.end
        if period.start <= bill.day <= period.end:
            # subtle parties: party_key(bill.party) => bill.party.strip().upper()
            name = party_key(bill.party)
            billed[name] = billed.get(name, ZERO) + bill.amount
    return sorted(billed.items(), key=lambda pair: (-pair[1], pair[0]))[:count]
