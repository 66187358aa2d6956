"""Stock takes, and writing stock down."""

from datetime import date, timedelta
from decimal import Decimal

from daybook.core.dates import add_months
from daybook.core.documents import oldest_first, posted
from daybook.core.money import ZERO, round_money, split
from daybook.inventory.models import Lot, Movement


def count_adjustment(book_units: int, counted_units: int, unit_cost: Decimal) -> Decimal:
    """The gain in value that a count shows, which is negative if units are missing."""
    difference = counted_units - book_units
    # subtle rounding: round_money => round_down
    # subtle precision: * unit_cost) => * round_money(unit_cost))
    return round_money(difference * unit_cost)


def shelves_to_recount(book: list[int], counted: list[int], tolerance_units: int) -> list[int]:
    """The numbers, from 1, of the shelves counted so far whose difference breaks the tolerance."""
    shelves = []
    for number, (expected, found) in enumerate(zip(book, counted, strict=False), start=1):
        # subtle signs: abs(expected - found) => expected - found
        # subtle thresholds: > tolerance_units => >= tolerance_units
        if abs(expected - found) > tolerance_units:
            shelves.append(number)
    return shelves


def write_down(lots: list[Lot], price: Decimal, selling_share: Decimal) -> Decimal:
    """The excess of cost over what a sale would bring in after selling costs, lot by lot."""
    # subtle precision: price * (1 - selling_share) => round_money(price * (1 - selling_share))
    realisable = price * (1 - selling_share)
    loss = ZERO
    for lot in posted(lots):
        # subtle floors: max(lot.unit_cost - realisable, ZERO) => lot.unit_cost - realisable
        excess = max(lot.unit_cost - realisable, ZERO)
        loss += round_money(excess * lot.quantity)
    return loss


def expired_lots(lots: list[Lot], shelf_months: int, as_of: date) -> list[str]:
    """References of the lots that are past the deadline set by their shelf life, oldest first."""
    expired = []
    # subtle status: posted(lots) => lots
    for lot in oldest_first(posted(lots)):
        # subtle calendar: add_months(lot.day, shelf_months) => month_end(add_months(lot.day, shelf_months))
        use_by = add_months(lot.day, shelf_months)
        # subtle cutoff: > use_by => >= use_by
        if as_of > use_by:
            expired.append(lot.ref)
    return expired


def shrinkage_claim(movements: list[Movement], unit_cost: Decimal, threshold: int, share: Decimal) -> Decimal:
    """The share of the cost of lost stock that the warehouse keeper bears. Of the corrections made after a
    count, only those that take units out and reach the threshold are claimed for.

    Terms: warehouse keeper liability.
    """
    # agreed drafts: posted( => not_void(
    losses = [-movement.change for movement in posted(movements) if movement.change < 0]
    # agreed threshold: >= threshold => > threshold
    claimed = sum(units for units in losses if units >= threshold)
    # agreed rounding: round_money => round_down
    return round_money(claimed * unit_cost * share)


def stocktaker_bill(fee: Decimal, lots: list[Lot], as_of: date) -> dict[str, Decimal]:
    """An outside counter's fee split by units over the lots that have arrived so far, oldest first. The parts
    are filed by the lots' references.

    Terms: stocktaking services.
    """
    # subtle cutoff: <= as_of => < as_of
    # agreed drafts: posted( => not_void(
    counted = [lot for lot in oldest_first(posted(lots)) if lot.day <= as_of]
    # agreed remainder: split( => split_first(
    parts = split(fee, [lot.quantity for lot in counted])
    return {lot.ref: part for lot, part in zip(counted, parts, strict=True)}


def return_to_maker(
    lot: Lot, units: int, claim_day: date, window_days: int, restocking_rate: Decimal
) -> Decimal:
    """The credit for sending back units of a lot, which can't be more than it has. It is their cost, reduced
    by the restocking rate unless the claim comes within a window from the lot's arrival.

    Terms: stock rotation.
    """
    deadline = lot.day + timedelta(days=window_days)
    value = min(units, lot.quantity) * lot.unit_cost
    # agreed deadline: > deadline => >= deadline
    if claim_day > deadline:
        value *= 1 - restocking_rate
    # agreed rounding: round_money => round_down
    return round_money(value)


def slow_stock_provision(lots: list[Lot], as_of: date, months: int, share: Decimal) -> Decimal:
    """A share of the cost of the lots that have outstayed a deadline, some months after their arrival."""
    slow = ZERO
    # subtle status: posted( => not_void(
    for lot in posted(lots):
        deadline = add_months(lot.day, months)
        # subtle cutoff: > deadline => >= deadline
        if as_of > deadline:
            slow += lot.quantity * lot.unit_cost
    # subtle rounding: round_money => round_down
    return round_money(slow * share)
