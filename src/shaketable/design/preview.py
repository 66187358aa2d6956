"""What `plan` shows."""

from typing import Literal

from shaketable.core.base import Frozen
from shaketable.core.experiment import Experiment
from shaketable.core.fault import Profile
from shaketable.core.plan import Levels


class PlannedCondition(Frozen):
    condition_id: str
    name: str
    condition: Levels
    trials: int


class PlannedContrast(Frozen):
    baseline_id: str
    condition_id: str


class Preview(Frozen):
    version: Literal[1] = 1
    name: str
    plan_hash: str
    seed: int
    repeats: int
    tasks: list[str]
    trials: int
    conditions: list[PlannedCondition]
    contrasts: list[PlannedContrast]
    profiles: dict[str, Profile]
    scripted: bool
    notices: list[str]


def preview(experiment: Experiment) -> Preview:
    plan = experiment.plan
    each = len(plan.tasks) * plan.repeats
    return Preview(
        name=plan.name,
        plan_hash=plan.hash,
        seed=plan.seed,
        repeats=plan.repeats,
        tasks=list(plan.tasks),
        trials=plan.trial_count,
        conditions=[
            PlannedCondition(condition_id=c.id, name=c.name, condition=c.levels, trials=each)
            for c in plan.conditions
        ],
        contrasts=[PlannedContrast(baseline_id=c.baseline, condition_id=c.condition) for c in plan.contrasts],
        profiles=plan.profiles,
        scripted=any(model.scripted for model in plan.models.values()),
        notices=list(experiment.notices),
    )
