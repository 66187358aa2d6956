"""What `plan` shows."""

from typing import Literal

from shaketable.core.base import Frozen
from shaketable.core.experiment import Experiment
from shaketable.core.fault import Profile
from shaketable.core.model import Model
from shaketable.core.plan import Levels
from shaketable.record.reading import Record
from shaketable.run.pilot import expected_cost
from shaketable.run.quote import quote
from shaketable.run.sizing import Pilot, Sizing, size, warnings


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
    models: dict[str, Model]
    scripted: bool
    budget: str | None
    worst_case_usd: float
    bound_by: str | None
    expected_usd: float | None
    sizing: Sizing
    notices: list[str]
    warnings: list[str]


def preview(experiment: Experiment, pilot: Record | None, drop: float | None = None) -> Preview:
    plan, terms = experiment.plan, quote(experiment)
    expected = expected_cost(plan, pilot) if pilot and terms else None
    notices = [
        *experiment.notices,
        *(terms.notices if terms else ()),
        *(expected.notices if expected else ()),
    ]
    if terms and expected and expected.usd > terms.worst_case_usd:
        notices.append(f"The expected cost is above {terms.bound_by}, which is likely to cut this run short.")
    piloted = Pilot(plan, pilot)
    sizing = size(plan, piloted, drop, expected.usd if expected else None)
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
        models=plan.models,
        budget=terms.budget.name if terms else None,
        worst_case_usd=terms.worst_case_usd if terms else 0,
        bound_by=terms.bound_by if terms else None,
        expected_usd=expected.usd if expected else None,
        sizing=sizing,
        notices=notices,
        warnings=list(warnings(plan, piloted, sizing)),
    )
