"""Differences between two conditions, over the blocks in which both were scored."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence

from shaketable.analysis.intervals import student_mean, wilson_bounds
from shaketable.analysis.results import Estimate

Tested = tuple[Estimate | None, float | None]


def pass_rate_difference(pairs: Sequence[tuple[bool, bool]]) -> Tested:
    """Newcombe's interval for paired proportions (1998, method 10), and McNemar's exact test."""
    from scipy.special import bdtr

    if not pairs:
        return None, None
    count, cells = len(pairs), Counter(pairs)
    both, lost, gained, neither = (
        cells[True, True],
        cells[True, False],
        cells[False, True],
        cells[False, False],
    )
    before, after = (both + lost) / count, (both + gained) / count
    margins = (both + lost) * (gained + neither) * (both + gained) * (lost + neither)
    agreement: float = both * neither - lost * gained
    if agreement > 0:
        agreement = max(0, agreement - count / 2)
    correlation = agreement / math.sqrt(margins) if margins else 0

    def reach(one: float, other: float) -> float:
        return math.sqrt(max(0, one * one - 2 * correlation * one * other + other * other))

    before_low, before_high = wilson_bounds(before, count)
    after_low, after_high = wilson_bounds(after, count)
    value = (gained - lost) / count
    difference = Estimate(
        value=value,
        low=max(-1, value - reach(after - after_low, before_high - before)),
        high=min(1, value + reach(after_high - after, before - before_low)),
        method="newcombe, paired",
        unit="block",
    )
    return difference, min(1, 2 * float(bdtr(min(lost, gained), lost + gained, 0.5))) if lost != gained else 1


def mean_score_difference(pairs: Sequence[tuple[float, float]]) -> Tested:
    from scipy.special import stdtr

    if not pairs:
        return None, None
    # Rounding keeps the last bit of a subtraction from passing for spread.
    changes = [float(f"{after - before:.12g}") for before, after in pairs]
    difference = student_mean(changes, "t, paired", "block")
    if difference.low is None:
        return difference, None
    t = difference.value * math.sqrt(len(changes)) / statistics.stdev(changes)
    return difference, 2 * float(stdtr(len(changes) - 1, -abs(t)))
