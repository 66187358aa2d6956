"""The chance that McNemar's exact test finds a drop, and the sizes that follow from it."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import cache

POWER = 0.8
MOST_PAIRS = 10**7
_STEPS = 1000


@dataclass(frozen=True)
class Noise:
    """How two trials of one block differ by chance. Without a pilot: as much as independent trials can."""

    baseline_rate: float | None = None
    looseness: float = 1  # how often a pair flips, over how often independent trials would
    least_failing: float = 0  # a baseline that never failed in a small pilot still may

    def cells(self, drop: float) -> tuple[float, float]:
        """The shares of pairs that are lost and gained."""
        gained = ((1 - drop) / 2) ** 2
        if (rate := self.baseline_rate) is not None:
            gained = min(gained, self.looseness * max(1 - rate, self.least_failing) * max(0, rate - drop))
        return gained + drop, gained

    @property
    def largest_drop(self) -> float:
        return 1 if self.baseline_rate is None else self.baseline_rate


def fewest_pairs(alpha: float) -> int:
    """With fewer, not even every pair going one way is rare enough."""
    return math.floor(math.log2(2 / alpha)) + 1


@cache
def power(pairs: int, lost: float, gained: float, alpha: float) -> float:
    import numpy as np
    from scipy.special import bdtr

    share = min(1, lost + gained)
    if not share:
        return 0
    reach = 6 * math.sqrt(pairs * share * (1 - share)) + 6
    differing = np.arange(max(1, int(pairs * share - reach)), min(pairs, int(pairs * share + reach)) + 1)
    chances = bdtr(differing, pairs, share) - bdtr(differing - 1, pairs, share)
    # For each number of pairs that differ, find the most gains at which the test still fires.
    fires, fails = np.full(len(differing), -1), differing // 2 + 1
    while (fails - fires > 1).any():
        middle = np.maximum(0, (fires + fails) // 2)
        rare = 2 * bdtr(middle, differing, 0.5) < alpha
        fires, fails = np.where(rare, middle, fires), np.where(rare, fails, middle)
    found = np.where(fires < 0, 0, bdtr(np.maximum(0, fires), differing, gained / (lost + gained)))
    return min(1.0, float(chances @ found))


def smallest_drop(pairs: int, noise: Noise, alpha: float) -> float | None:
    steps = range(int(noise.largest_drop * _STEPS + 1e-9) + 1)
    found = bisect_left(steps, True, key=lambda n: power(pairs, *noise.cells(n / _STEPS), alpha) >= POWER)
    return found / _STEPS if found < len(steps) else None


def repeats_needed(drop: float, tasks: int, noise: Noise, alpha: float) -> int | None:
    def enough(repeats: int) -> bool:
        return power(repeats * tasks, *noise.cells(drop), alpha) >= POWER

    if drop > noise.largest_drop + 1e-9:
        return None
    most = 1
    while not enough(most):
        if (most := most * 2) * tasks > MOST_PAIRS:
            return None
    return bisect_left(range(most), True, lo=most // 2, key=enough)
