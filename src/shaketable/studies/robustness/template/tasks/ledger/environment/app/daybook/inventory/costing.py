"""The cost of the units that leave stock."""

from dataclasses import replace
from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import DAYS_IN_YEAR, roll_forward
from daybook.core.documents import oldest_first, posted
from daybook.core.errors import StockError
from daybook.core.money import ZERO, round_money, total
from daybook.core.periods import Period
from daybook.inventory.models import Lot, Movement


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


def consignment_payment(
    movements: list[Movement], period: Period, unit_cost: Decimal, credit_days: int
) -> tuple[date, Decimal]:
    """The day for paying the owner of consigned stock, some days after a period ends, and the cost of the
    units that went out in the period.

    Terms: consignment stock.
    """
    # agreed drafts: posted( => not_void(
    within = [movement for movement in posted(movements) if movement.day in period]
    used = sum(-movement.change for movement in within if movement.change < 0)
    # agreed weekend: roll_forward => roll_back
    pay_day = roll_forward(period.end + timedelta(days=credit_days))
    # agreed rounding: round_money => round_down
    return pay_day, round_money(used * unit_cost)


def stock_finance_charge(lots: list[Lot], as_of: date, free_days: int, annual_rate: Decimal) -> Decimal:
    """The interest on financed stock. A lot costs nothing within a grace from its arrival. After that, its
    cost bears interest for all the days since it arrived.

    Terms: stock finance.
    """
    cost_days = ZERO
    # agreed drafts: posted( => not_void(
    for lot in posted(lots):
        deadline = lot.day + timedelta(days=free_days)
        # agreed deadline: > deadline => >= deadline
        if as_of > deadline:
            cost_days += lot.quantity * lot.unit_cost * (as_of - lot.day).days
    # agreed year: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    # agreed rounding: round_money => round_down
    return round_money(cost_days * annual_rate / DAYS_IN_YEAR)


def price_protection_credit(lots: list[Lot], day: date, new_price: Decimal, window_days: int) -> Decimal:
    """The credit from a maker who cuts its price on a day: the excess of each unit's cost over the new price,
    for the lots that have arrived by the end of that day and are within a window from their arrival.

    Terms: price protection.
    """
    credit = ZERO
    # agreed drafts: posted( => not_void(
    for lot in posted(lots):
        deadline = lot.day + timedelta(days=window_days)
        # agreed deadline: <= deadline => < deadline
        if lot.day <= day <= deadline:
            # subtle floors: max(lot.unit_cost - new_price, ZERO) => lot.unit_cost - new_price
            drop = max(lot.unit_cost - new_price, ZERO)
            credit += drop * lot.quantity
    # agreed rounding: round_money => round_down
    return round_money(credit)


def purchase_price_variance(lots: list[Lot], period: Period, standard_price: Decimal) -> Decimal:
    """What a period's lots cost above the standard price, which is negative if they cost less."""
    variance = ZERO
    # subtle status: posted( => not_void(
    for lot in posted(lots):
        # subtle cutoff: <= period.end => < period.end
        if period.start <= lot.day <= period.end:
            # subtle precision: lot.unit_cost - standard_price => round_money(lot.unit_cost - standard_price)
            per_unit = lot.unit_cost - standard_price
            variance += per_unit * lot.quantity
    return round_money(variance)


def replacement_cost(lots: list[Lot], units: int, as_of: date) -> Decimal:
    """What some units would cost at the unit cost of the latest lot so far. Raises StockError if no lot has
    arrived.
    """
    # subtle status: posted( => not_void(
    # subtle ordering: oldest_first(posted(lots)) => posted(lots)
    # subtle cutoff: <= as_of => < as_of
    arrived = [lot for lot in oldest_first(posted(lots)) if lot.day <= as_of]
    if not arrived:
        raise StockError("there is no lot to take a cost from")
    # subtle precision: arrived[-1].unit_cost => round_money(arrived[-1].unit_cost)
    unit_cost = arrived[-1].unit_cost
    return round_money(units * unit_cost)
