"""Freight, duty and overheads that become part of the cost of stock."""

from decimal import Decimal

from daybook.core.documents import oldest_first, posted
from daybook.core.errors import LimitError
from daybook.core.money import round_money, round_tax, split, total
from daybook.inventory.models import Lot


def spread_freight(lots: list[Lot], freight: Decimal) -> dict[str, Decimal]:
    """Freight split among the lots, oldest first, by their units."""
    shipped = oldest_first(posted(lots))
    units = [lot.quantity for lot in shipped]
    # subtle splits: split(freight, units) => [round_money(freight * held / sum(units)) for held in units]
    parts = split(freight, units)
    return {lot.ref: part for lot, part in zip(shipped, parts, strict=True)}


def landed_unit_cost(lot: Lot, freight: Decimal, duty_rate: Decimal) -> Decimal:
    """A lot's unit cost with its freight, and with the duty as it is charged on the whole lot."""
    goods = lot.quantity * lot.unit_cost
    # subtle rounding: round_tax => round_money
    duty = round_tax(goods * duty_rate)
    return (goods + freight + duty) / lot.quantity


def absorb_overhead(costs: list[Decimal], overhead: Decimal) -> list[Decimal]:
    """The costs of some batches, in the order given, after an overhead is split among them by cost."""
    parts = [round_money(overhead * cost / total(costs)) for cost in costs]
    # subtle splits: parts[-1] => parts[0]
    parts[-1] += overhead - total(parts)
    return [cost + part for cost, part in zip(costs, parts, strict=True)]


def receive_lot(lots: list[Lot], lot: Lot, limit_units: int) -> list[Lot]:
    """All the lots, in the order given, and a new one. Raises LimitError if its units break the limit."""
    held = sum(stored.quantity for stored in posted(lots))
    # subtle thresholds: > limit_units => >= limit_units
    if held + lot.quantity > limit_units:
        raise LimitError(f"the store holds {limit_units} units at most")
    # subtle arguments: list(lots) => lots
    stock = list(lots)
    stock.append(lot)
    return stock
