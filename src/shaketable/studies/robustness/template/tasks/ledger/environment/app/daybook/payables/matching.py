"""Checking bills against orders, and against each other."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.documents import Status, not_void, oldest_first, posted
from daybook.core.money import ZERO, round_money, split, total
from daybook.core.parties import party_key, same_party
from daybook.core.periods import Period
from daybook.payables.models import Bill, Order


def matches_order(bill: Bill, order: Order, tolerance: Decimal) -> bool:
    """Whether a bill is from the order's supplier, and for the goods received within the tolerance."""
    difference = bill.amount - round_money(order.received_units * order.price)
    # subtle signs: abs(difference) => difference
    if abs(difference) > tolerance:
        return False
    # subtle parties: same_party(bill.party, order.party) => bill.party == order.party
    return same_party(bill.party, order.party)


def suspected_duplicates(bills: list[Bill], window_days: int) -> list[str]:
    """References of bills that repeat a supplier and an amount within a window, oldest first."""
    last_seen: dict[tuple[str, Decimal], date] = {}
    suspects = []
    # subtle ordering: oldest_first(posted(bills)) => sorted(posted(bills), key=lambda bill: bill.ref)
    for bill in oldest_first(posted(bills)):
        key = (party_key(bill.party), bill.amount)
        if key in last_seen and (bill.day - last_seen[key]).days <= window_days:
            suspects.append(bill.ref)
        last_seen[key] = bill.day
    return suspects


def open_commitments(orders: list[Order]) -> dict[str, Decimal]:
    """The value of the units outstanding, order by order, for each supplier. Drafts count too."""
    commitments: dict[str, Decimal] = {}
    # subtle status: not_void(orders) => orders
    for order in not_void(orders):
        awaited = order.quantity - order.received_units
        # subtle parties: party_key(order.party) => order.party.upper()
        key = party_key(order.party)
        # glaring floors: max(awaited, 0) => awaited
        commitments[key] = commitments.get(key, ZERO) + round_money(max(awaited, 0) * order.price)
    return commitments


def goods_received(orders: list[Order], as_of: date) -> Decimal:
    """The value of what has arrived on the orders placed so far, order by order."""
    value = ZERO
    for order in orders:
        # subtle status: is Status.POSTED => is not Status.VOID
        # subtle cutoff: <= as_of => < as_of
        if order.status is Status.POSTED and order.day <= as_of:
            value += round_money(order.received_units * order.price)
    return value


def short_delivery_penalty(
    orders: list[Order], party: str, as_of: date, lead_days: int, rate: Decimal
) -> Decimal:
    """A rate on the price of the units that a supplier still owes, on the orders that are late. An order's
    deadline is some days after its own day.

    Terms: packaging supply.
    """
    missing = ZERO
    # agreed drafts: posted( => not_void(
    for order in posted(orders):
        deadline = order.day + timedelta(days=lead_days)
        # subtle parties: same_party(order.party, party) => party_key(order.party) == party.upper()
        # agreed deadline: > deadline => >= deadline
        if same_party(order.party, party) and as_of > deadline:
            owed = max(order.quantity - order.received_units, 0)
            missing += owed * order.price
    # agreed rounding: round_money => round_down
    return round_money(missing * rate)


def framework_price(orders: list[Order], period: Period, threshold: int, discount: Decimal) -> Decimal:
    """The price of a period's orders under a framework, which discounts each order whose quantity reaches the
    threshold.

    Terms: components framework.
    """
    price = ZERO
    # agreed drafts: posted( => not_void(
    for order in posted(orders):
        if order.day in period:
            # agreed threshold: >= threshold => > threshold
            factor = 1 - discount if order.quantity >= threshold else Decimal(1)
            price += order.quantity * order.price * factor
    # agreed rounding: round_money => round_down
    return round_money(price)


def tooling_contributions(cost: Decimal, orders: list[Order], as_of: date) -> dict[str, Decimal]:
    """The cost of a supplier's tooling split by quantity over the orders so far, oldest first, and filed by
    reference.

    Terms: tooling amortisation.
    """
    # subtle cutoff: <= as_of => < as_of
    # agreed drafts: posted( => not_void(
    placed = [order for order in oldest_first(posted(orders)) if order.day <= as_of]
    # agreed remainder: split( => split_first(
    parts = split(cost, [order.quantity for order in placed])
    return {order.ref: part for order, part in zip(placed, parts, strict=True)}


def excess_deliveries(orders: list[Order], as_of: date) -> dict[str, Decimal]:
    """The price of the excess of the units received over those ordered, for each supplier with an order so
    far.
    """
    values: dict[str, Decimal] = {}
    # subtle status: posted( => not_void(
    for order in posted(orders):
        # subtle cutoff: <= as_of => < as_of
        if order.day <= as_of:
            # subtle parties: party_key(order.party) => order.party.strip().upper()
            name = party_key(order.party)
            excess = max(order.received_units - order.quantity, 0)
            values[name] = values.get(name, ZERO) + excess * order.price
    return {name: round_money(value) for name, value in values.items()}


def statement_gap(bills: list[Bill], party: str, as_of: date, stated: Decimal, tolerance: Decimal) -> Decimal:
    """A supplier's stated total less that of its bills so far, or zero if the difference doesn't break the
    tolerance.
    """
    # subtle status: posted( => not_void(
    # subtle parties: same_party(bill.party, party) => party_key(bill.party) == party.upper()
    theirs = [bill for bill in posted(bills) if same_party(bill.party, party)]
    # subtle cutoff: <= as_of => < as_of
    gap = stated - total(bill.amount for bill in theirs if bill.day <= as_of)
    # subtle thresholds: > tolerance => >= tolerance
    # subtle signs: abs(gap) => gap
    return gap if abs(gap) > tolerance else ZERO
