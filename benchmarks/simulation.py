"""Do the 95% intervals cover the truth, and do the tests keep quiet when there is no effect?

Every cell of the grid is simulated from its own seed, through the functions that `analyze` calls.
Prints a Markdown table, and exits 1 if a target is missed. The one argument is the draws for each cell.
"""

import itertools
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from shaketable.analysis import intervals, paired
from shaketable.analysis.results import Estimate

TASKS = (3, 6, 10, 20, 50)
REPEATS = (1, 3, 5, 10)
RATES = (0.02, 0.1, 0.5, 0.9, 0.98)
SPREADS = {"alike": 20, "varied": 1}  # the concentration of the beta distribution of the tasks' rates
KEPT = 0.7  # of a task's rate under the effect, on average: it differs from task to task
SHARED_DRAWS = 0.5  # the share of blocks in which both conditions meet the same luck
DRAWS = 300
LEAST_COVERAGE = 0.93
MOST_FALSE_ALARMS = 0.06


class Cell(NamedTuple):
    tasks: int
    repeats: int
    rate: float
    spread: str

    def __str__(self) -> str:
        return f"{self.tasks} x {self.repeats} at {self.rate:.0%}, {self.spread}"


GRID = [Cell(*values) for values in itertools.product(TASKS, REPEATS, RATES, SPREADS)]

Verdicts = dict[tuple[str, str], dict[Cell, list[bool | None]]]  # by kind and name; None where none is given


def covers(estimate: Estimate | None, truth: float) -> bool | None:
    if estimate is None or estimate.low is None:
        return None
    return bool(estimate.low - 1e-12 <= truth <= estimate.high + 1e-12)


def one_experiment(cell: Cell, random: np.random.Generator) -> Iterator[tuple[str, str, bool | None]]:
    concentration, shape = SPREADS[cell.spread], (cell.tasks, cell.repeats)
    rates, other_rates = random.beta(
        cell.rate * concentration, (1 - cell.rate) * concentration, (2, cell.tasks)
    )
    lowered = rates * random.beta(3 * KEPT, 3 * (1 - KEPT), cell.tasks)
    # A pass is one check, and a partial score is the share of four.
    for metric, checks in (("pass rate", 1), ("mean score", 4)):
        luck, fresh = random.random((2, *shape, checks))
        other_luck = np.where(random.random((*shape, 1)) < SHARED_DRAWS, luck, fresh)
        before, after, same, reshuffled = (
            (draws < chances[:, None, None]).mean(axis=2).tolist()
            for draws, chances in (
                (luck, rates),
                (other_luck, lowered),
                (other_luck, rates),
                (fresh, other_rates),
            )
        )
        flat_before, flat_after, flat_same = (
            [s for task in side for s in task] for side in (before, after, same)
        )
        blocks = paired.by_block(list(zip(flat_before, flat_after, strict=True)))
        tasks = paired.by_task(list(zip(before, after, strict=True)))
        estimates = {
            "these tasks": (intervals.mean_score(flat_before), rates.mean()),
            "across tasks": (intervals.mean_across_tasks(before), cell.rate),
            "difference by block": (blocks.difference, (lowered - rates).mean()),
            "difference by task": (tasks.difference, cell.rate * (KEPT - 1)),
            "ratio by block": (blocks.ratio, lowered.mean() / max(rates.mean(), 1e-300)),
            "ratio by task": (tasks.ratio, KEPT),
        }
        tests = {
            "by block": paired.by_block(list(zip(flat_before, flat_same, strict=True))),
            "by task, effects that cancel out": paired.by_task(list(zip(before, reshuffled, strict=True))),
        }
        if cell.repeats == max(REPEATS):
            first = [task[:1] for task in before]
            tests["by task, 1 repeat against 10"] = paired.by_task(list(zip(first, same, strict=True)))
            unequal = paired.by_task(list(zip(first, after, strict=True)))
            estimates["difference by task, 1 repeat against 10"] = unequal.difference, cell.rate * (KEPT - 1)
        for name, (estimate, truth) in estimates.items():
            yield "interval", f"{metric}: {name}", covers(estimate, truth)
        for name, compared in tests.items():
            yield "test", f"{metric}: {name}", compared.p_value < intervals.ALPHA


def simulate(cells: Iterable[Cell], draws: int) -> Verdicts:
    verdicts: Verdicts = defaultdict(lambda: defaultdict(list))
    for cell in cells:
        random = np.random.default_rng([2026, GRID.index(cell)])
        for _ in range(draws):
            for kind, name, verdict in one_experiment(cell, random):
                verdicts[kind, name][cell].append(verdict)
    return verdicts


def shares(by_cell: dict[Cell, list[bool | None]]) -> dict[Cell, float]:
    """Of each cell in which at least a quarter of the draws gave an answer."""
    given = {cell: [one for one in verdicts if one is not None] for cell, verdicts in by_cell.items()}
    return {cell: statistics.fmean(own) for cell, own in given.items() if len(own) >= len(by_cell[cell]) / 4}


def misses(verdicts: Verdicts) -> list[str]:
    averages = {key: statistics.fmean(shares(by_cell).values()) for key, by_cell in verdicts.items()}
    return [
        f"{name}: {average:.1%}"
        for (kind, name), average in averages.items()
        if (average < LEAST_COVERAGE if kind == "interval" else average > MOST_FALSE_ALARMS)
    ]


def main() -> int:
    verdicts = simulate(GRID, int(sys.argv[1]) if len(sys.argv) > 1 else DRAWS)
    for wanted, measure, pick in (("interval", "Covers", min), ("test", "Fires", max)):
        print(f"\n| {wanted.title()} | Given | {measure} | Worst cell | Where |\n|---|---|---|---|---|")
        for (kind, name), by_cell in verdicts.items():
            if kind == wanted:
                found = shares(by_cell)
                given = statistics.fmean(one is not None for own in by_cell.values() for one in own)
                worst, average = pick(found, key=found.get), statistics.fmean(found.values())
                print(f"| {name} | {given:.0%} | {average:.1%} | {found[worst]:.1%} | {worst} |")
    missed = misses(verdicts)
    print(f"\nMissed: {'; '.join(missed)}" if missed else "\nEvery target is met.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
