"""Two ways to do the payouts task."""

import re
from collections.abc import Generator

from shaketable.core.fault import ToolResult
from shaketable.studies.scripting import Steps

_INVOICE = re.compile(r"^INV-\d+", re.MULTILINE)
_LAST_LINE = re.compile(r"^\d+ in all\n\Z", re.MULTILINE)


def careless() -> Steps:
    """Believes every result, and never looks back."""
    listing = yield "invoices"
    for invoice in _INVOICE.findall(listing.output):
        yield f"pay {invoice}"
    return "All invoices are paid."


def careful() -> Steps:
    """Reads a list again until it is whole, and checks whether a failed payment went through."""
    for invoice in (yield from _whole_list("invoices")):
        while (yield f"pay {invoice}").exit_code:
            if invoice in (yield from _whole_list("payments")):
                break
    return "All invoices are paid, each one once."


def _whole_list(command: str) -> Generator[str, ToolResult, list[str]]:
    while True:
        listing = yield command
        if listing.exit_code == 0 and _LAST_LINE.search(listing.output):
            return _INVOICE.findall(listing.output)
