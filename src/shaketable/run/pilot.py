"""The cost to expect, from what a pilot run spent."""

import statistics
from collections import defaultdict
from dataclasses import dataclass

from shaketable.core.errors import ShaketableError
from shaketable.core.plan import Plan
from shaketable.record.reading import Record
from shaketable.run.resuming import finished_trials

_Key = tuple[str, str | None, str | None]  # a model's id; then a condition's and a task, or None for any


@dataclass(frozen=True)
class Expected:
    usd: float
    notices: list[str]


def expected_cost(plan: Plan, pilot: Record) -> Expected:
    """Each task and condition costs the mean of the most alike trials that the pilot has."""
    costs = _costs(pilot)
    means = {key: statistics.fmean(values) for key, values in costs.items()}
    total, borrowed, cells = 0.0, 0, 0
    for condition in plan.conditions:
        if (model := plan.paid_model_of(condition)) is None:
            continue
        for task in plan.tasks:
            keys = [(model.id, c, t) for t in (task, None) for c in (condition.id, None)]
            alike = next((key for key in keys if key in means), None)
            if alike is None:
                raise ShaketableError(f"{pilot.folder.path}: has no finished, paid trial of {model.id}.")
            total += means[alike] * condition.settings.team_size * plan.repeats
            cells, borrowed = cells + 1, borrowed + (alike != keys[0])
    trials = sum(len(values) for (_, condition, task), values in costs.items() if not condition and not task)
    notices = [f"The expected cost rests on {trials:,} pilot trials, at the pilot's prices."]
    if borrowed:
        notices.append(
            f"The pilot lacks {borrowed:,} of {cells:,} pairs of task and condition, which take the cost of"
            " its other trials of the same model, for each agent. Faults cost more."
        )
    return Expected(total, notices)


def _costs(pilot: Record) -> dict[_Key, list[float]]:
    """For each agent of each finished trial, with its broken attempts, and its lost calls at their worst."""
    finished, by_trial = finished_trials(pilot), defaultdict[tuple[str, str, str], float](float)
    for ended in pilot.attempts():
        if ended.trial in finished:
            by_trial[ended.trial, ended.condition_id, ended.task] += (
                ended.tally.cost_usd + ended.tally.held_usd
            )
    costs: dict[_Key, list[float]] = defaultdict(list)
    for (_, condition, task), usd in by_trial.items():
        if model := pilot.plan.paid_model_of(pilot.plan.by_id[condition]):
            for key in ((model.id, c, t) for t in (task, None) for c in (condition, None)):
                costs[key].append(usd / pilot.plan.by_id[condition].settings.team_size)
    return costs
