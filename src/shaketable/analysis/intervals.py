"""Estimates for one condition."""

import math
import statistics
from collections.abc import Sequence

from shaketable.analysis.results import Estimate

Z = statistics.NormalDist().inv_cdf(0.975)
LARGEST_K = 100

Counts = tuple[int, int]  # passed, scored


def t_quantile(degrees: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees, 0.975))


def wilson_bounds(rate: float, count: float, z: float = Z) -> tuple[float, float]:
    centre = rate + z * z / (2 * count)
    spread = z * math.sqrt(rate * (1 - rate) / count + (z / (2 * count)) ** 2)
    scale = 1 + z * z / count
    return (centre - spread) / scale if rate > 0 else 0.0, (centre + spread) / scale if rate < 1 else 1.0


def pass_rate(passed: int, scored: int) -> Estimate | None:
    if not scored:
        return None
    low, high = wilson_bounds(passed / scored, scored)
    return Estimate(value=passed / scored, low=low, high=high, method="wilson", unit="trial")


def student_mean(values: Sequence[float], method: str, unit: str) -> Estimate:
    mean = statistics.mean(values)
    if len(set(values)) < 2:
        # An interval of no width would claim a certainty that a few equal values can't give.
        return Estimate(
            value=mean, low=None, high=None, method="no interval: the values are equal", unit=unit
        )
    margin = t_quantile(len(values) - 1) * statistics.stdev(values) / math.sqrt(len(values))
    return Estimate(value=mean, low=mean - margin, high=mean + margin, method=method, unit=unit)


def mean_score(scores: Sequence[float]) -> Estimate | None:
    if set(scores) <= {0, 1}:
        return pass_rate(int(sum(scores)), len(scores))
    return student_mean(scores, "t", "trial")


def pass_rate_across_tasks(tasks: Sequence[Counts]) -> Estimate | None:
    """Wilson on the number of independent trials that would vary as much as these tasks do."""
    rates = [passed / scored for passed, scored in tasks if scored]
    if len(rates) < 2:
        return None
    rate, variance = statistics.mean(rates), statistics.variance(rates) / len(rates)
    trials = len(rates) * statistics.harmonic_mean([scored for _, scored in tasks if scored])
    effective = min(trials, rate * (1 - rate) / variance) if variance else len(rates)
    low, high = wilson_bounds(rate, effective, t_quantile(len(rates) - 1))
    return Estimate(value=rate, low=low, high=high, method="wilson, clustered by task", unit="task")


def pass_hat_k(tasks: Sequence[Counts]) -> dict[int, float]:
    """The chance that k trials of one task all pass, for each k that every scored task can speak for."""
    tasks = [(passed, scored) for passed, scored in tasks if scored]
    largest = min(LARGEST_K, min((scored for _, scored in tasks), default=0))
    return {
        k: statistics.mean(math.comb(passed, k) / math.comb(scored, k) for passed, scored in tasks)
        for k in range(1, largest + 1)
    }
