"""Intervals across independent units. Each block gives one value, however many batches stand behind it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from shaketable.analysis.intervals import no_interval, standard_error, t_quantile, wilson_bounds
from shaketable.analysis.results import Estimate
from shaketable.studies.threshold.batches import Batch

Measure = Callable[[Batch], float | None]
ByBlock = Mapping[int, float]  # by repeat


def average(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


def means(batches: Iterable[Batch], measure: Measure) -> ByBlock:
    return {
        block: average([value for _, value in pairs]) for block, pairs in _pairs(batches, measure).items()
    }


def slopes(batches: Iterable[Batch], measure: Measure) -> ByBlock:
    """Least squares on the threshold, within each block that has two or more."""
    found = {}
    for block, pairs in _pairs(batches, measure).items():
        centre = average([threshold for threshold, _ in pairs])
        if len({threshold for threshold, _ in pairs}) > 1:
            spread = math.fsum((threshold - centre) ** 2 for threshold, _ in pairs)
            found[block] = math.fsum((threshold - centre) * value for threshold, value in pairs) / spread
    return found


def _pairs(batches: Iterable[Batch], measure: Measure) -> dict[int, list[tuple[float, float]]]:
    pairs = defaultdict(list)
    for batch in batches:
        if batch.status == "scored" and (value := measure(batch)) is not None:
            pairs[batch.row.repeat].append((batch.threshold or 0, value))
    return pairs


def mean(values: ByBlock, unit: str) -> Estimate | None:
    """Student's interval. `student_mean` would take slopes between 0 and 1 for shares, and cap them."""
    # Rounding keeps the last bit of a sum from passing for spread.
    rounded = [round(value, 9) + 0.0 for value in values.values()]
    if len(set(rounded)) < 2:
        return no_interval(rounded[0], "no two values differ", unit) if rounded else None
    centre, error = average(rounded), standard_error(rounded)
    reach = t_quantile(len(rounded) - 1) * error
    return Estimate(
        value=centre, low=centre - reach, high=centre + reach, method="t", unit=unit, standard_error=error
    )


def score(values: ByBlock, unit: str) -> Estimate | None:
    found = mean(values, unit)
    if found is None or found.low is None or found.high is None:
        return found
    return found.model_copy(update={"low": max(0.0, found.low), "high": min(100.0, found.high)})


def rate(shares: ByBlock, unit: str) -> Estimate | None:
    """Where a block's share lies between 0 and 1, the interval errs on the wide side."""
    if not shares:
        return None
    value = average(list(shares.values()))
    low, high = wilson_bounds(value, len(shares))
    return Estimate(value=value, low=low, high=high, method="wilson", unit=unit)


def bounds(estimate: Estimate) -> tuple[float, float]:
    """Values that are all equal have no interval, and stand for themselves."""
    if estimate.low is None or estimate.high is None:
        return estimate.value, estimate.value
    return estimate.low, estimate.high
