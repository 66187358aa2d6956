"""Pointing from a mistyped name to the nearest valid one."""

import difflib
from collections.abc import Iterable

_MOST_LISTED = 30


def suggest(typed: str, valid: Iterable[str]) -> str:
    by_lower_case = {name.lower(): name for name in valid}
    nearest = difflib.get_close_matches(typed.lower()[:200], by_lower_case, n=1, cutoff=0.55)
    if nearest:
        return f"Did you mean '{by_lower_case[nearest[0]]}'?"
    if not by_lower_case:
        return ""
    return f"Choose from: {', '.join(sorted(by_lower_case.values())[:_MOST_LISTED])}."
