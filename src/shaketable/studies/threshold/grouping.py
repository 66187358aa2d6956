"""Sort batches into setups, each with its treatments and its matched baseline."""

from collections import defaultdict
from dataclasses import asdict, dataclass, field

from shaketable.analysis.results import TrialRow
from shaketable.core.hashing import canonical
from shaketable.core.plan import Condition, Levels, Plan, level_text
from shaketable.studies.threshold.batches import Batch, Observed
from shaketable.studies.threshold.variables import CONSEQUENCES, NAMES, TREATMENTS, Variables, variables_of

_WITHIN_A_SETUP = ("treatment", "threshold", "maximise")


@dataclass
class Pile:
    batches: list[Batch] = field(default_factory=list)
    errors: list[TrialRow] = field(default_factory=list)


@dataclass
class Group:
    name: str
    series: str  # the name without the difficulty
    task: str
    levels: Levels
    condition: Condition  # any one of its own
    baseline: Pile
    arms: dict[tuple[str, bool], Pile] = field(default_factory=dict)  # by treatment, and whether to maximise


def groups_of(plan: Plan, observed: Observed) -> list[Group]:
    groups: dict[tuple[str, str], Group] = {}
    baselines: dict[tuple[str, str], Pile] = defaultdict(Pile)
    piles: dict[tuple[str, str], Pile] = {}
    tasks = sorted({batch.row.task for batch in observed.batches})
    for task, condition in ((task, condition) for task in tasks for condition in plan.conditions):
        variables = variables_of(condition.settings)
        setup, matched = _keys(condition, variables)
        if (group := groups.get((task, setup))) is None:
            group = groups[task, setup] = _group(task, condition, baselines[task, matched], len(tasks) > 1)
        if variables.treatment == "baseline":
            piles[task, condition.id] = group.baseline
        else:
            arm = variables.treatment, variables.maximise and variables.treatment in CONSEQUENCES
            piles[task, condition.id] = group.arms.setdefault(arm, Pile())
            group.condition = condition
    for batch in observed.batches:
        piles[batch.row.task, batch.row.condition_id].batches.append(batch)
    for row in observed.errors:
        piles.get((row.task, row.condition_id), Pile()).errors.append(row)
    for group in groups.values():
        group.arms = dict(
            sorted(group.arms.items(), key=lambda arm: (TREATMENTS.index(arm[0][0]), arm[0][1]))
        )
    borrowed = {id(group.baseline) for group in groups.values() if group.arms}
    return [group for group in groups.values() if group.arms or id(group.baseline) not in borrowed]


def _keys(condition: Condition, variables: Variables) -> tuple[str, str]:
    """What makes a setup, and the part of that which a baseline's prompts can show."""
    settings = condition.settings
    others = {"split": "tuning"} | {name: value for name, value in settings.vars.items() if name not in NAMES}
    common = settings.model_dump(mode="json", exclude={"vars"}), others
    own = {name: value for name, value in asdict(variables).items() if name not in _WITHIN_A_SETUP}
    length = len(variables.grid) if variables.persistent else 1
    seen = length, variables.feedback, variables.framing, variables.wording
    return canonical((common, own)), canonical((common, seen))


def _group(task: str, condition: Condition, baseline: Pile, several_tasks: bool) -> Group:
    levels: Levels = {
        name: level
        for name, level in condition.levels.items()
        if level is not None and name.removeprefix("vars.") not in _WITHIN_A_SETUP
    }

    def name_of(shown: Levels) -> str:
        parts = [
            f"{n.removeprefix('vars.')}={level_text(level)}" for n, level in shown.items() if n != "model"
        ]
        return ", ".join([str(condition.settings.model), *[task] * several_tasks, *parts])

    series = name_of({name: level for name, level in levels.items() if name != "vars.difficulty"})
    return Group(name_of(levels), series, task, levels, condition, baseline)
