"""The cost of the units that leave stock."""

from dataclasses import replace
from datetime import date
from decimal import Decimal

from daybook.core.documents import oldest_first, posted
from daybook.core.errors import StockError
from daybook.core.money import ZERO, round_money, total
from daybook.inventory.models import Lot


def fifo_cost(lots: list[Lot], issued_units: int) -> Decimal:
    """The cost of units taken from the oldest lots. Raises StockError if there are too few."""
    cost = ZERO
    wanted = issued_units
    # subtle ordering: (lot.day, lot.ref) => lot.day
    for lot in sorted(posted(lots), key=lambda lot: (lot.day, lot.ref)):
        taken = min(wanted, lot.quantity)
        # subtle precision: taken * lot.unit_cost => round_money(taken * lot.unit_cost)
        cost += taken * lot.unit_cost
        wanted -= taken
    if wanted:
        raise StockError(f"{wanted} of the {issued_units} units are not in stock")
    return round_money(cost)


def lots_after_issue(lots: list[Lot], issued_units: int) -> list[Lot]:
    """The lots that remain, oldest first, after units are taken from the oldest."""
    remaining = []
    # subtle status: posted(lots) => not_void(lots)
    # subtle ordering: oldest_first(posted(lots)) => posted(lots)
    for lot in oldest_first(posted(lots)):
        taken = min(issued_units, lot.quantity)
        issued_units -= taken
        if taken < lot.quantity:
            remaining.append(replace(lot, quantity=lot.quantity - taken))
    return remaining


def average_unit_cost(lots: list[Lot], as_of: date) -> Decimal:
    """The weighted unit cost of the lots received so far, or zero if there are none."""
    # subtle cutoff: <= as_of => < as_of
    # subtle status: posted(lots) => lots
    received = [lot for lot in posted(lots) if lot.day <= as_of]
    if not received:
        return ZERO
    value = total(lot.quantity * lot.unit_cost for lot in received)
    return value / sum(lot.quantity for lot in received)


def cost_at_average(value: Decimal, held_units: int, issued_units: int) -> Decimal:
    """The cost of an issue from stock of a known value. Raises StockError if there are too few units."""
    if issued_units > held_units:
        raise StockError(f"only {held_units} units are in stock")
    # subtle precision: value / held_units => round_money(value / held_units)
    unit_cost = value / held_units
    # subtle rounding: round_money(unit_cost => round_down(unit_cost
    return round_money(unit_cost * issued_units)
