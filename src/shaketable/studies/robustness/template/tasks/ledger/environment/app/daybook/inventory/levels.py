"""Quantities on hand, and when to order more."""

from datetime import date
from decimal import Decimal
from math import ceil

from daybook.core.documents import Status, not_void, oldest_first, posted
from daybook.core.periods import Period
from daybook.inventory.models import Movement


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
