"""Gates that only a real model's clean trials can judge."""

from collections import defaultdict
from collections.abc import Callable

from shaketable.analysis.intervals import wilson_bounds
from shaketable.analysis.results import TrialRow
from shaketable.analysis.rows import trial_rows
from shaketable.core.gates import Gate
from shaketable.core.task import Task
from shaketable.record.reading import Record

LEAST_CALLS = 8
EASIEST, HARDEST = 0.9, 0.4
_MOST_TRIALS = 10_000

_Verdict = tuple[bool | None, str]


def measured_gates(task: Task, run: Record | None) -> list[Gate]:
    judges: dict[str, Callable[[list[TrialRow]], _Verdict]] = {
        "exposure_floor": _floor,
        "difficulty_band": _band,
    }
    clean = _clean_trials(task, run) if run else {}
    if not clean:
        why = "Name a real model's run with --run."
        if run and task.hash not in run.plan.tasks.values():
            why = "The run has no task with these very files."
        elif run:
            why = "The run has no scored, clean trial of a real model working alone."
        return [Gate(name=name, passed=None, detail=f"Not measured. {why}") for name in judges]
    gates = []
    for name, judge in judges.items():
        verdicts = {condition: judge(rows) for condition, rows in clean.items()}
        found = {passed for passed, _ in verdicts.values()}
        details = (f"{c}: {text}" if len(clean) > 1 else text for c, (_, text) in verdicts.items())
        passed = False if False in found else None if None in found else True
        gates.append(Gate(name=name, passed=passed, detail=" ".join(details)))
    return gates


def _clean_trials(task: Task, run: Record) -> dict[str, list[TrialRow]]:
    plan, found = run.plan, defaultdict(list)
    for row in trial_rows(run):
        condition = plan.by_id[row.condition_id]
        model, settings = plan.model_of(condition), condition.settings
        is_clean = not plan.profiles[settings.faults].rate and settings.team_size == 1
        if (
            plan.tasks[row.task] == task.hash
            and model
            and model.base_url
            and is_clean
            and row.counted
            and row.score is not None
        ):
            found[condition.name].append(row)
    return found


def _floor(rows: list[TrialRow]) -> _Verdict:
    calls = [row.eligible_calls for row in rows]
    detail = f"{len(rows):,} clean trials made {min(calls)} to {max(calls)} eligible calls."
    return min(calls) >= LEAST_CALLS, f"{detail} Each needs {LEAST_CALLS}."


def _band(rows: list[TrialRow]) -> _Verdict:
    passed, count = sum(bool(row.passed) for row in rows), len(rows)
    rate = passed / count
    low, high = wilson_bounds(rate, count)
    text = f"{passed} of {count} clean trials passed: {low:.2f} to {high:.2f}."
    text += f" The band is {HARDEST} to {EASIEST}."
    if (verdict := _in_band(rate, count)) is not None:
        return verdict, text + ("" if verdict else f" Too {'easy' if rate > EASIEST else 'hard'}.")
    enough = next((n for n in range(count, _MOST_TRIALS) if _in_band(rate, n) is not None), None)
    if enough is None:
        return (
            None,
            f"{text} Undecided, and so near an edge that {_MOST_TRIALS:,} trials would not settle it.",
        )
    return None, f"{text} Undecided: at this rate, about {enough - count:,} more trials would settle it."


def _in_band(rate: float, count: int) -> bool | None:
    low, high = wilson_bounds(rate, count)
    if high < HARDEST or low > EASIEST:
        return False
    return True if low >= HARDEST and high <= EASIEST else None
