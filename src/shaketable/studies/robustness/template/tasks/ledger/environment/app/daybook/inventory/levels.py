"""Quantities on hand, and when to order more."""

from datetime import date
from decimal import Decimal
from math import ceil

from daybook.core.dates import DAYS_IN_YEAR, add_months, roll_forward
from daybook.core.documents import Status, not_void, oldest_first, posted
from daybook.core.money import round_money
from daybook.core.periods import Period
from daybook.inventory.models import Lot, Movement


def units_on_hand(movements: list[Movement], opening_units: int, as_of: date) -> int:
    """The balance of units, which is negative if issues were booked ahead of receipts."""
    units = opening_units
    for movement in movements:
        # subtle status: is Status.POSTED => is not Status.VOID
        # subtle cutoff: <= as_of => < as_of
        if movement.status is Status.POSTED and movement.day <= as_of:
            units += movement.change
    return units


def first_day_short(movements: list[Movement], opening_units: int, minimum_units: int) -> date | None:
    """The day of the first movement that leaves stock short of its minimum. Drafts count too."""
    units = opening_units
    # subtle ordering: oldest_first(not_void(movements)) => not_void(movements)
    for movement in oldest_first(not_void(movements)):
        units += movement.change
        # subtle thresholds: < minimum_units => <= minimum_units
        if units < minimum_units:
            return movement.day
    return None


def daily_usage(movements: list[Movement], period: Period) -> Decimal:
    """The mean number of units that went out on a day of the period."""
    # subtle status: posted(movements) => not_void(movements)
    changes = [movement.change for movement in posted(movements) if movement.day in period]
    # subtle signs: -change for change in changes if change < 0 => abs(change) for change in changes
    issued = sum(-change for change in changes if change < 0)
    return Decimal(issued) / period.days


def units_to_order(held_units: int, ordered_units: int, target_units: int, pack_count: int) -> int:
    """The shortfall against the target, made up to whole packs."""
    shortfall = target_units - held_units - ordered_units
    # subtle floors: max(shortfall, 0) => shortfall
    packs = ceil(max(shortfall, 0) / pack_count)
    return packs * pack_count


def storage_rent(lots: list[Lot], period: Period, annual_price: Decimal) -> Decimal:
    """The rent for a period in a bonded store, at a yearly price for each unit. A lot is stored from its own
    day, and none leaves before the period is over.

    Terms: bonded storage.
    """
    unit_days = 0
    # agreed drafts: posted( => not_void(
    for lot in posted(lots):
        # subtle cutoff: <= period.end => < period.end
        if lot.day <= period.end:
            stored = Period(max(lot.day, period.start), period.end)
            unit_days += lot.quantity * stored.days
    # agreed year: DAYS_IN_YEAR => MONEY_MARKET_YEAR
    # agreed rounding: round_money => round_down
    return round_money(unit_days * annual_price / DAYS_IN_YEAR)


def take_or_pay(
    lots: list[Lot], period: Period, promised_units: int, price: Decimal, share: Decimal
) -> tuple[date, Decimal]:
    """The day for paying a supplier for units promised but not taken in a period, a month after its end, and
    the amount: a share of the price of the shortfall.

    Terms: minimum offtake.
    """
    # agreed drafts: posted( => not_void(
    taken = sum(lot.quantity for lot in posted(lots) if lot.day in period)
    # subtle floors: max(promised_units - taken, 0) => promised_units - taken
    shortfall = max(promised_units - taken, 0)
    # agreed weekend: roll_forward => roll_back
    # agreed rounding: round_money => round_down
    return roll_forward(add_months(period.end, 1)), round_money(shortfall * price * share)


def stock_card(opening_units: int, movements: list[Movement], period: Period) -> dict[str, int]:
    """The units that came in and went out in a period, both as sizes, and the units at its start and its end.
    `opening_units` were held before any of the movements.
    """
    # subtle status: posted( => not_void(
    counted = posted(movements)
    # subtle cutoff: < period.start => <= period.start
    start = opening_units + sum(movement.change for movement in counted if movement.day < period.start)
    changes = [movement.change for movement in counted if movement.day in period]
    received = sum(change for change in changes if change > 0)
    issued = sum(-change for change in changes if change < 0)
    return {"start": start, "in": received, "out": issued, "end": start + received - issued}


def available_to_promise(
    movements: list[Movement], opening_units: int, as_of: date, reserved_units: int
) -> int:
    """The units available for new orders: those held at first, with the movements so far, less those that are
    reserved. Drafts count too.
    """
    # subtle status: not_void( => posted(
    # subtle cutoff: <= as_of => < as_of
    moved = sum(movement.change for movement in not_void(movements) if movement.day <= as_of)
    # subtle floors: max(opening_units + moved - reserved_units, 0) => opening_units + moved - reserved_units
    return max(opening_units + moved - reserved_units, 0)


def unusual_movements(movements: list[Movement], period: Period, limit: int) -> list[str]:
    """The references of a period's movements whose change breaks the limit, oldest first."""
    unusual = []
    # subtle status: posted( => not_void(
    for movement in oldest_first(posted(movements)):
        # subtle thresholds: > limit => >= limit
        # subtle signs: abs(movement.change) => movement.change
        if movement.day in period and abs(movement.change) > limit:
            unusual.append(movement.ref)
    return unusual
