"""A run of ours."""

from dataclasses import replace

from shaketable.analysis.dataset import Arm, Comparison, Dataset, Source
from shaketable.analysis.notices import run_notices
from shaketable.analysis.rows import trial_rows
from shaketable.core.errors import ShaketableError
from shaketable.record.reading import Record
from shaketable.sources.options import ReadOptions
from shaketable.support.spelling import suggest


def from_record(record: Record) -> Dataset:
    plan, rows, tasks = record.plan, trial_rows(record), tuple(record.plan.tasks)
    source = Source(
        kind="run",
        name=plan.name,
        path=record.folder.path,
        version=record.sittings[-1].shaketable,
        task_hashes=plan.tasks,
        record=record,
        transcripts=lambda row: record.transcript(row.trial, row.attempt),
    )
    arms = [
        Arm(
            id=condition.id,
            name=condition.name,
            levels=condition.levels,
            planned=len(tasks) * plan.repeats,
            scripted=bool((model := plan.model_of(condition)) and model.scripted),
            settings=condition.settings,
            fault_rate=plan.profiles[condition.settings.faults].rate,
            tasks=tasks,
            repeats=plan.repeats,
        )
        for condition in plan.conditions
    ]
    comparisons = [Comparison(one.baseline, one.condition, planned=True) for one in plan.contrasts]
    return Dataset(plan.name, [source], arms, rows, comparisons, list(run_notices(record, rows)))


def rescored(run: Dataset, options: ReadOptions) -> Dataset:
    """A score or a threshold that is chosen after the run makes every contrast exploratory."""
    if options.score is None and options.pass_threshold is None:
        return run
    names = {name for row in run.rows for name in row.scores}
    if options.score is not None and options.score not in names:
        hint = suggest(options.score, names)
        raise ShaketableError(f"{run.sources[0].path}: has no score named '{options.score}'. {hint}")
    rows = []
    for row in run.rows:
        settings, threshold = run.by_id[row.condition_id].settings, options.pass_threshold
        if threshold is None:
            threshold = settings.pass_threshold if settings else 1
        score = row.score if options.score is None else row.scores.get(options.score)
        rows.append(replace(row, score=score, passed=None if score is None else score >= threshold))
    if rows == run.rows:
        return run
    notice = "The score or its threshold is not the plan's, so every contrast is exploratory."
    comparisons = [replace(comparison, planned=False) for comparison in run.comparisons]
    return replace(run, rows=rows, comparisons=comparisons, notices=[*run.notices, notice])
