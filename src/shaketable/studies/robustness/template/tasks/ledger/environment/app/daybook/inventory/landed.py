"""Freight, duty and overheads that become part of the cost of stock."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import add_months, roll_forward
from daybook.core.documents import oldest_first, posted
from daybook.core.errors import LimitError
from daybook.core.money import ZERO, round_money, round_tax, split, total
from daybook.core.periods import Period
from daybook.core.rates import Rate, rate_on
from daybook.inventory.models import Lot


def spread_freight(lots: list[Lot], freight: Decimal) -> dict[str, Decimal]:
    """Freight split among the lots, oldest first, by their units."""
    shipped = oldest_first(posted(lots))
    units = [lot.quantity for lot in shipped]
    # subtle splits: split( => split_first(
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
    parts[-1] += overhead - total(parts)
    return [cost + part for cost, part in zip(costs, parts, strict=True)]


def receive_lot(lots: list[Lot], lot: Lot, limit_units: int) -> list[Lot]:
    """All the lots, in the order given, and a new one. Raises LimitError if its units break the limit."""
    held = sum(stored.quantity for stored in posted(lots))
    # subtle thresholds: > limit_units => >= limit_units
    if held + lot.quantity > limit_units:
        raise LimitError(f"the store holds {limit_units} units at most")
    stock = list(lots)
    stock.append(lot)
    return stock


def demurrage(lots: list[Lot], as_of: date, free_days: int, daily_price: Decimal) -> Decimal:
    """The port's charge for lots that still stand on the quay. A lot is free within a grace from its arrival.
    After that, each of its units is charged an amount a day for all the days since it arrived.

    Terms: port storage.
    """
    unit_days = 0
    # agreed drafts: posted( => not_void(
    for lot in posted(lots):
        deadline = lot.day + timedelta(days=free_days)
        # agreed deadline: > deadline => >= deadline
        if as_of > deadline:
            unit_days += lot.quantity * (as_of - lot.day).days
    return round_money(unit_days * daily_price)


def deferred_duty(lots: list[Lot], period: Period, duty_rate: Decimal) -> tuple[date, Decimal]:
    """The day for paying the duty on a period's imports, which is the 15th of the month after the one in
    which it ends, and the duty on their cost.

    Terms: duty deferment.
    """
    # agreed drafts: posted( => not_void(
    imported = [lot for lot in posted(lots) if lot.day in period]
    value = total(lot.quantity * lot.unit_cost for lot in imported)
    fifteenth = add_months(period.end.replace(day=15), 1)
    # agreed weekend: roll_forward => roll_back
    # agreed rounding: round_tax => round_down
    return roll_forward(fifteenth), round_tax(value * duty_rate)


def groupage_shares(freight: Decimal, lots: list[Lot], threshold: int) -> dict[str, Decimal]:
    """A shared container's freight split by units over the lots whose quantity reaches the threshold, oldest
    first, and filed by reference. Smaller lots travel free.

    Terms: groupage freight.
    """
    # agreed drafts: posted( => not_void(
    # agreed threshold: >= threshold => > threshold
    paying = [lot for lot in oldest_first(posted(lots)) if lot.quantity >= threshold]
    # agreed remainder: split( => split_first(
    parts = split(freight, [lot.quantity for lot in paying])
    return {lot.ref: part for lot, part in zip(paying, parts, strict=True)}


def duty_drawback(lots: list[Lot], rates: list[Rate], claim_day: date, exported_share: Decimal) -> Decimal:
    """The duty that comes back on the exported share of the cost of the lots imported on or before the day of
    a claim.
    """
    duty = ZERO
    # subtle status: posted( => not_void(
    for lot in posted(lots):
        if lot.day <= claim_day:
            # subtle rates: rate_on(rates, lot.day) => rate_on(rates, claim_day)
            rate = rate_on(rates, lot.day)
            duty += lot.quantity * lot.unit_cost * rate
    # subtle rounding: round_tax => round_money
    return round_tax(duty * exported_share)
