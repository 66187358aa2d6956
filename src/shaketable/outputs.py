"""What is derived from results: summaries, the studies' findings, reports and bundles."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from shaketable.agents.base import AGENTS, Agent
from shaketable.agents.chat import ChatAgent
from shaketable.analysis.dataset import Dataset
from shaketable.analysis.findings import Findings, write_findings, write_results
from shaketable.analysis.labels import with_labels
from shaketable.analysis.results import Summary
from shaketable.analysis.summary import summarise
from shaketable.core.base import Json
from shaketable.core.concurrency import run_in_new_loop
from shaketable.core.errors import ShaketableError
from shaketable.core.files import PathLike
from shaketable.core.plan import TaskDefaults
from shaketable.core.progress import Progress
from shaketable.experiment.base import Experiment
from shaketable.experiment.one_task import experiment_for_check
from shaketable.formats.csv_table import write_rows
from shaketable.formats.imported import ReadOptions
from shaketable.formats.opening import dataset_from_record, open_sources
from shaketable.record.layout import RunFolder
from shaketable.record.reading import read_record
from shaketable.replay.gates import run_gates
from shaketable.replay.reopening import find_task
from shaketable.report.bundle import bundle_name, omissions, write_bundle
from shaketable.report.contents import Report, build_report
from shaketable.report.contract import contract_of
from shaketable.report.evaluation import select_task
from shaketable.report.labels import label_findings
from shaketable.report.live import PROGRESS_FILE
from shaketable.report.public import check_shown, public_report
from shaketable.report.site import write_site
from shaketable.report.sweeps import sweep_findings
from shaketable.studies.catalogue import study_findings, study_resources
from shaketable.tasks.checks import TaskCheck, load_check
from shaketable.tasks.task import Task

Paths = PathLike | Sequence[PathLike]
Results = tuple[Summary, list[Findings]]

_GRADING_SETTINGS = {"primary_score", "pass_threshold", "grading", "task_args", "base_image"}


def read(paths: Paths, options: ReadOptions | None = None) -> Dataset:
    """Read run folders, Harbor jobs, Inspect logs or CSV files into one dataset."""
    every = [paths] if isinstance(paths, str | os.PathLike) else paths
    return open_sources([Path(path) for path in every], options or ReadOptions())


def results_of(paths: Paths, options: ReadOptions | None = None) -> Results:
    """Read results, and return their summary and the findings of any study that applies."""
    dataset = read(paths, options)
    summary = summarise(dataset)
    return summary, findings_of(dataset, summary)


def write_run_outputs(folder: RunFolder) -> Results:
    """Derive a run's results, findings and report from its record, and write them in its folder."""
    dataset = with_labels(dataset_from_record(read_record(folder.path)))
    summary = summarise(dataset)
    write_results(folder, dataset.rows, summary)
    findings = findings_of(dataset, summary)
    write_findings(folder, findings)
    write_site(report_of_results(dataset, summary, findings), folder.report, reuse=True)
    return summary, findings


def update_report(run: Path, *, live: bool = False) -> None:
    """Update a run's report, and write nothing else in its folder. `live` is for a run that is going on."""
    write_site(replace(_analysed_report(read(run)), live=live), RunFolder(run).report, reuse=True)


def write_report_files(
    paths: Paths,
    out: PathLike | None,
    options: ReadOptions | None,
    progress: Progress,
    *,
    public: bool,
    task: PathLike | None,
    bundle: bool,
    show: str | Sequence[str] = (),
) -> list[Path]:
    """Do what `write_report` does, and return the first page followed by the bundle, if any."""
    if bundle and public:
        raise ShaketableError("A bundle holds the task's answers, so it is never part of a public site.")
    if bundle and task is None:
        raise ShaketableError("A bundle is of one task. Name it with --task.")
    shown = check_shown(show)
    if shown and not (public and task is not None):
        raise ShaketableError("--show adds to a task's public evaluation, so it needs --public and --task.")
    dataset, evaluated = read(paths, options), None
    if task is None:
        report = _analysed_report(dataset, options)
    else:
        entry, context = find_task(task, dataset, study_resources())
        with_settings = partial(experiment_for_check, entry, 0, resources=study_resources(), context=context)
        (evaluated,) = with_settings({}).tasks.values()
        for one in omissions(evaluated) if bundle else ():
            caution = " The trials could read it, so a reviewer's results may differ." * one.is_used
            progress.notice(f"Left out of the bundle: {one.name}, which {one.why}.{caution}")
        report = _report_of_task(dataset, evaluated, with_settings, options, progress)
    target = Path(out or _default_site(report, options, public=public))
    if report.interim and (target / PROGRESS_FILE).is_file():
        report = replace(report, live=True)  # so that a page which is open goes on following the run
    index = write_site(public_report(report, shown) if public else report, target)
    return [index, write_bundle(report, evaluated, target)] if bundle and evaluated else [index]


def _analysed_report(dataset: Dataset, options: ReadOptions | None = None) -> Report:
    """Analyse results, and gather the content of their report."""
    summary = summarise(dataset)
    return report_of_results(dataset, summary, findings_of(dataset, summary), options)


def report_of_results(
    dataset: Dataset, summary: Summary, findings: list[Findings], options: ReadOptions | None = None
) -> Report:
    """Gather the content of an ordinary report, with any saved checks of its tasks."""
    return build_report(dataset, summary, findings, _saved_checks(dataset), _flags(options))


def findings_of(dataset: Dataset, summary: Summary) -> list[Findings]:
    """Collect the findings of fault sweeps, studies and judges."""
    return [
        *(sweep_findings(summary) if dataset.record else ()),
        *study_findings(dataset),
        *label_findings(dataset, summary),
    ]


def write_batches(dataset: Dataset, file: Path) -> Path:
    """Write a CSV file with a row for each batch of questions that a study's findings rest on."""
    rows = [row for found in study_findings(dataset) if found.batches for row in found.batches()]
    if not rows:
        raise ShaketableError("No study has batches of questions in these results. --csv writes each trial.")
    return write_rows([list(rows[0]), *(list(row.values()) for row in rows)], file, dataset)


def _report_of_task(
    dataset: Dataset,
    task: Task,
    with_settings: Callable[[Json], Experiment],
    options: ReadOptions | None,
    progress: Progress,
) -> Report:
    """Gather the content of one task's evaluation. `with_settings` makes an experiment that checks it.

    Unless a check of exactly these task files is saved, the gates are run now, with the settings by which
    these results were graded.
    """
    own = select_task(dataset, task)
    if (check := load_check(task.hash)) is None:
        progress.notice(f"No check of {task.name} is saved, so its gates are run now.")
        check = run_in_new_loop(run_gates(with_settings(_grading_of(own, task.name)), own, progress))
    flags = _flags(options) | {"--task": [task.name]}
    return build_report(own, summarise(own), (), {task.name: check}, flags, contract_of(task))


def _grading_of(dataset: Dataset, task: str) -> Json:
    """Return the settings by which a task's results were graded, for its gates to be run with."""
    for record in (source.record for source in dataset.sources if source.record):
        if defaults := record.plan.task_defaults.get(task):
            settings = record.plan.conditions[0].for_task(defaults).settings
            return settings.model_dump(include=_GRADING_SETTINGS | TaskDefaults.model_fields.keys())
    first = next((arm.settings for arm in dataset.arms if arm.settings), None)
    return first.model_dump(include=_GRADING_SETTINGS, exclude_defaults=True) if first else {}


def _default_site(report: Report, options: ReadOptions | None, *, public: bool) -> Path:
    """Choose a report's folder: in the run folder for one run read with no options, or else here."""
    name = (
        f"evaluation-{bundle_name(report.contract.name)}" if report.contract else "report"
    ) + "-public" * public
    as_run = report.dataset.record if options in (None, ReadOptions()) else None
    return as_run.folder.path / name if as_run else Path(name)


def _saved_checks(dataset: Dataset) -> dict[str, TaskCheck | None]:
    """Return each task's saved check, or None for a task that hasn't been checked.

    Question tasks, command tasks and other tools' tasks have no gates, and are left out.
    """
    gates = {}
    for place, source in enumerate(dataset.sources):
        agents = {arm.settings.agent for arm in dataset.arms if arm.source == place and arm.settings}
        if source.record and source.record.plan.commands:
            continue
        if any(not issubclass(AGENTS.get(name, Agent), ChatAgent) for name in agents):
            for task, content in source.task_hashes.items():
                clashes = any(other.task_hashes.get(task, content) != content for other in dataset.sources)
                gates[f"{task}@{content[:8]}" if clashes else task] = load_check(content)
    return gates


def _flags(options: ReadOptions | None) -> dict[str, list[str]]:
    """Return the command-line flags, with their values, that would give these options."""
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
