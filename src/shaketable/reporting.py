"""Put a report together: results, their studies' findings, and their tasks' gates."""

import os
from pathlib import Path

from shaketable.analysis.dataset import Dataset
from shaketable.analysis.results import Summary
from shaketable.analysis.summary import summarise
from shaketable.core.base import Json
from shaketable.core.findings import Findings
from shaketable.core.gates import TaskCheck
from shaketable.core.task import Task
from shaketable.design.one_task import for_checking
from shaketable.report.bundle import bundle_name
from shaketable.report.contents import Report, gather
from shaketable.report.contract import contract_of
from shaketable.report.evaluation import only_task
from shaketable.run.gates.checking import put_through_gates
from shaketable.run.gates.saved import saved_gates
from shaketable.run.progress import Progress
from shaketable.sources.options import ReadOptions
from shaketable.studies.catalogue import builtins
from shaketable.support.threads import run_apart

_GRADING_SETTINGS = {"primary_score", "pass_threshold", "grading", "task_args"}


def of_results(
    dataset: Dataset, summary: Summary, findings: list[Findings], options: ReadOptions | None = None
) -> Report:
    return gather(dataset, summary, findings, _saved(dataset), _flags(options))


def of_task(
    dataset: Dataset, name: str | os.PathLike[str], options: ReadOptions | None, progress: Progress
) -> tuple[Report, Task]:
    """The gates are run, as these results were graded, unless a check of these very files is saved."""
    (task,) = for_checking(os.fspath(name), 0, {}, builtins()).tasks.values()
    own = only_task(dataset, task)
    if (check := saved_gates(task.hash)) is None:
        settings = next((arm.settings for arm in own.arms if arm.settings), None)
        alike: Json = (
            settings.model_dump(include=_GRADING_SETTINGS, exclude_defaults=True) if settings else {}
        )
        record = next((source.record for source in own.sources if source.record), None)
        progress.notice(f"No check of {task.name} is saved, so its gates are run now.")
        check = run_apart(
            put_through_gates(for_checking(os.fspath(name), 0, alike, builtins()), record, progress)
        )
    flags = _flags(options) | {"--task": [task.name]}
    return gather(own, summarise(own), (), {task.name: check}, flags, contract_of(task)), task


def default_site(report: Report, options: ReadOptions | None, *, public: bool) -> Path:
    name = (
        f"evaluation-{bundle_name(report.contract.name)}" if report.contract else "report"
    ) + "-public" * public
    as_run = report.dataset.record if options in (None, ReadOptions()) else None
    return as_run.folder.path / name if as_run else Path(name)


def _saved(dataset: Dataset) -> dict[str, TaskCheck | None]:
    """Questions and other tools' tasks have no gates."""
    gates = {}
    for place, source in enumerate(dataset.sources):
        if any(arm.source == place and arm.settings and arm.settings.agent != "chat" for arm in dataset.arms):
            for task, content in source.task_hashes.items():
                clashes = any(other.task_hashes.get(task, content) != content for other in dataset.sources)
                gates[f"{task}@{content[:8]}" if clashes else task] = saved_gates(content)
    return gates


def _flags(options: ReadOptions | None) -> dict[str, list[str]]:
    options = options or ReadOptions()
    given = {
        "--score": options.score,
        "--pass-threshold": options.pass_threshold,
        "--baseline": options.baseline,
        "--task-column": options.task_column,
        "--repeat-column": options.repeat_column,
    }
    single = {flag: [str(value)] for flag, value in given.items() if value is not None}
    return single | {"--condition-column": list(options.condition_columns)}
