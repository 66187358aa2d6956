"""Stock takes, and writing stock down."""

from datetime import date
from decimal import Decimal

from daybook.core.dates import add_months
from daybook.core.documents import oldest_first, posted
from daybook.core.money import ZERO, round_money
from daybook.inventory.models import Lot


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
