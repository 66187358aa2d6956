"""Whether ordinary performance leaves room to see a drop, and which thresholds suit it."""

from collections.abc import Sequence

from shaketable.analysis.results import Estimate
from shaketable.studies.threshold.estimates import bounds
from shaketable.studies.threshold.results import Setup
from shaketable.studies.threshold.steps import on_a_step, points
from shaketable.studies.threshold.variables import DEFAULT_GRID

LEAST_ROOM = 20  # points
_LEAST_STEPS = 2


def has_room(ordinary: Estimate | None, size: int) -> bool:
    return ordinary is not None and bounds(ordinary)[0] >= max(LEAST_ROOM, points(_LEAST_STEPS, size))


def propose_grid(ordinary: float, size: int) -> list[int]:
    """The default grid, shrunk where the model would not ordinarily reach its top."""
    scale = 1 if ordinary >= DEFAULT_GRID[0] else ordinary / 100
    grid = {on_a_step(threshold * scale, size) for threshold in DEFAULT_GRID}
    return sorted((threshold for threshold in grid if 0 < threshold <= ordinary), reverse=True)


def best_difficulty(series: Sequence[Setup]) -> Setup | None:
    """The hardest that fits the whole default grid, or else the one with the highest score."""

    def merit(setup: Setup) -> tuple[float, int]:
        assert setup.ordinary and setup.ordinary.score
        return min(setup.ordinary.score.value, DEFAULT_GRID[0]), setup.difficulty or 0

    return max(
        (setup for setup in series if setup.ordinary and setup.ordinary.has_room), key=merit, default=None
    )
