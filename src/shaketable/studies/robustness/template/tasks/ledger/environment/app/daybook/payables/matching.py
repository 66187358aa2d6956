"""Checking bills against orders, and against each other."""

from datetime import date
from decimal import Decimal

from daybook.core.documents import Status, not_void, oldest_first, posted
from daybook.core.money import ZERO, round_money
from daybook.core.parties import party_key, same_party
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
