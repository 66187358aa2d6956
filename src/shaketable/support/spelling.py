"""Pointing from a mistyped name to the nearest valid one."""

import difflib
from collections.abc import Iterable

_MOST_LISTED = 30
_LONGEST = 100


def nearest(typed: str, valid: Iterable[str]) -> str:
    by_lower_case = {name.lower()[:_LONGEST]: name[:_LONGEST] for name in valid}
    found = difflib.get_close_matches(typed.lower()[:_LONGEST], by_lower_case, n=1, cutoff=0.55)
    return f"Did you mean '{by_lower_case[found[0]]}'?" if found else ""


def suggest(typed: str, valid: Iterable[str]) -> str:
    """The nearest name or, where none is near, the choices."""
    names = sorted({name[:_LONGEST] for name in valid})
    more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    choices = f"Choose from: {', '.join(names[:_MOST_LISTED])}{more}." if names else ""
    return nearest(typed, names) or choices
