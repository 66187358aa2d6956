"""The jobs of the command line, as functions.

Those named in `shaketable.__all__` are public, and come first. The rest serve them and the command line.
"""

import asyncio
import os
import shutil
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from shaketable.analysis.findings import Findings, write_findings, write_results
from shaketable.analysis.gate import GateResult, gate
from shaketable.analysis.results import Summary
from shaketable.analysis.summary import summarise
from shaketable.budget.statement import Budget, change_limit, settle_lost, statement, statements
from shaketable.core.base import Json
from shaketable.core.concurrency import run_in_new_loop
from shaketable.core.errors import SandboxError, ShaketableError
from shaketable.core.files import PathLike
from shaketable.core.progress import Progress
from shaketable.execution import load, load_to_run, run_and_report
from shaketable.experiment.base import STARTERS, Experiment
from shaketable.experiment.one_task import experiment_for_check
from shaketable.experiment.task_sets import SetContext
from shaketable.formats.csv_table import write_csv
from shaketable.formats.harbor_export import write_job
from shaketable.formats.imported import ReadOptions
from shaketable.judges.judge import JudgeRequest, JudgeResult, judge
from shaketable.outputs import (
    Paths,
    Results,
    findings_of,
    read,
    update_report,
    write_batches,
    write_report_files,
    write_run_outputs,
)
from shaketable.record.judging import JudgingFolder
from shaketable.record.layout import RunFolder
from shaketable.record.reading import read_record
from shaketable.record.writing import lock_run_folder
from shaketable.replay.gates import run_gates
from shaketable.replay.regrade import regrade
from shaketable.replay.reopening import find_task
from shaketable.replay.replay import Replay, replay
from shaketable.report import listing
from shaketable.report.gate_output import gate_junit, gate_markdown
from shaketable.run.account import reconcile_budget
from shaketable.run.approval import describe_downloads
from shaketable.run.preview import Preview, preview
from shaketable.sandbox.backend import Check
from shaketable.sandbox.cache_limit import check_cache
from shaketable.sandbox.selection import diagnose
from shaketable.studies.base import Study
from shaketable.studies.catalogue import (
    DEFAULT_STUDY,
    find_study,
    study_resources,
    study_sizing,
)
from shaketable.tasks.checks import Gate, TaskCheck

if TYPE_CHECKING:
    from shaketable.replay.explanation import Explanation

DEMO_JOBS = 8  # scripted trials spend much of their time in injected delays


def plan_experiment(file: PathLike, *, pilot: PathLike | None = None, drop: float | None = None) -> Preview:
    """Check an experiment file, and say what it would run, cost and be able to detect. Spends nothing."""
    return preview_of(load(file), pilot, drop)


def run_experiment(
    file: PathLike,
    out: PathLike | None = None,
    *,
    jobs: int | None = None,
    yes: bool = False,
    ray: str | None = None,
) -> Summary:
    """Run into `out` (by default `runs/NAME`), or resume there.

    A paid run needs `yes`, as do commands, and downloaded tasks that get the network.
    """
    return asyncio.run(run_experiment_async(file, out, jobs=jobs, yes=yes, ray=ray))


async def run_experiment_async(
    file: PathLike,
    out: PathLike | None = None,
    *,
    jobs: int | None = None,
    yes: bool = False,
    ray: str | None = None,
) -> Summary:
    """Do what `run_experiment` does, in a notebook or other code that has its own event loop."""
    experiment, folder = load_to_run(file, out, Progress())
    summary, _ = await run_and_report(experiment, folder, jobs, Progress(), yes=yes, ray=ray)
    return summary


def run_demo(study: str = DEFAULT_STUDY, out: PathLike | None = None) -> Summary:
    """Run a study's free, scripted experiment."""
    return run_experiment(find_study(study).experiment, out or demo_out(study), jobs=DEMO_JOBS)


def analyze_run(paths: Paths, options: ReadOptions | None = None) -> Summary:
    """Compute estimates from run folders, Harbor jobs, Inspect logs or CSV files. Writes nothing."""
    return summarise(read(paths, options))


def write_report(
    paths: Paths,
    out: PathLike | None = None,
    options: ReadOptions | None = None,
    *,
    public: bool = False,
    task: PathLike | None = None,
    bundle: bool = False,
    show: str | Sequence[str] = (),
) -> Path:
    """Write an offline report, and return the path of its first page.

    With `task`, the report is an evaluation of that task. With `public` too, `show` may add its "contract"
    and its "rollout" with the agent's progress messages. See docs/guides/sharing-results.md.
    """
    return write_report_files(
        paths, out, options, Progress(), public=public, task=task, bundle=bundle, show=show
    )[0]


def export_results(
    paths: Paths,
    *,
    harbor: PathLike | None = None,
    csv: PathLike | None = None,
    batches: PathLike | None = None,
    options: ReadOptions | None = None,
) -> list[Path]:
    """Write one run as a Harbor job, or any results as a CSV file, and return what was written.

    `batches` is a CSV file with a row for each batch of the threshold study.
    """
    if harbor is None and csv is None and batches is None:
        raise ShaketableError("Say where to write: --harbor DIR, --csv FILE or --batches FILE.")
    dataset = read(paths, options)
    writers = ((write_job, harbor), (write_csv, csv), (write_batches, batches))
    return [write(dataset, Path(target)) for write, target in writers if target is not None]


def gate_results(
    paths: Paths,
    max_drop: float | None = None,
    *,
    junit: PathLike | None = None,
    markdown: PathLike | None = None,
    options: ReadOptions | None = None,
) -> GateResult:
    """Say whether every drop in pass rate is shown to be under `max_drop`, which is a share such as 0.1.

    `paths` is one set of results, or earlier ones and then later ones. See docs/guides/gate.md.
    """
    result = gate(read(paths, options), max_drop)
    for word, file in ((gate_junit, junit), (gate_markdown, markdown)):
        if file is not None:
            # Not replaced atomically, since CI may give a file that it has open, or /dev/stdout.
            Path(file).parent.mkdir(parents=True, exist_ok=True)
            Path(file).write_text(word(result), encoding="utf-8")
    return result


def list_trials(
    run: PathLike, *, where: listing.Where | None = None, grep: str | None = None
) -> list[listing.ListedTrial]:
    """List the trials that fit `where`, such as `{"result": "failed"}`, and hold the text `grep`."""
    return listing.list_trials(read(run), where or {}, grep)


def show_trial(run: PathLike, trial: str, *, grep: str | None = None) -> listing.ShownTrial:
    """Return one trial with its steps, or with only those that hold the text `grep`."""
    return listing.show_trial(read(run), trial, grep)


def init_study(study: str, folder: PathLike | None = None) -> Path:
    """Copy a study into `folder` (by default its name), and return its experiment file.

    In place of a study, "task" or "agent" gives a small working example of one.
    """
    found = Study(STARTERS[study.lower()]) if study.lower() in STARTERS else find_study(study, also=STARTERS)
    template, target = found.template, Path(folder or study.lower())
    for name in [*os.listdir(template), *(["tasks"] if found.generated else [])]:
        if os.path.lexists(target / name):
            raise ShaketableError(f"{target / name}: is there already. Choose another folder.")
    shutil.copytree(template, target, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
    if found.generated:
        shutil.copytree(found.generated.write(), target / "tasks", dirs_exist_ok=True)
    return target / "experiment.toml"


def check_task(
    task: PathLike, *, run: PathLike | None = None, seed: int = 0, settings: Json | None = None
) -> TaskCheck:
    """Check whether a task, given by built-in name or folder, is fit to measure with.

    `run` is a real model's run or Harbor job of the task, from which its difficulty is judged.
    """
    return asyncio.run(check_task_async(task, run, seed, settings or {}, Progress()))


def replay_trial(
    run: PathLike, trial: str, *, faults: bool = True, diff: bool = False, experiment: PathLike | None = None
) -> Replay:
    """Run a trial again on its recorded replies. `diff` compares the files with the oracle's."""
    return asyncio.run(replay_trial_async(run, trial, experiment, Progress(), faults=faults, diff=diff))


def explain_trial(
    run: PathLike, trial: str, *, experiment: PathLike | None = None, yes: bool = False
) -> "Explanation":
    """Find which faults made a trial fail, by running it again. Paid reruns and commands need `yes`."""
    return asyncio.run(explain_trial_async(run, trial, experiment, Progress(), yes=yes))


def judge_run(
    run: PathLike,
    *,
    experiment: PathLike | None = None,
    sample: int | None = None,
    labels: PathLike | None = None,
    yes: bool = False,
) -> JudgeResult:
    """Label the transcripts of a run, Harbor job or Inspect log with a model. Paid judges need `yes`.

    `sample` writes that many trials for a person to label, and `labels` is that file, filled in.
    """
    request = JudgeRequest(
        Path(experiment) if experiment else None, sample, Path(labels) if labels else None, yes
    )
    return asyncio.run(judge_run_async(run, request, Progress()))[0]


def regrade_run(
    run: PathLike, *, experiment: PathLike | None = None, overrides: PathLike | None = None
) -> Summary:
    """Score saved snapshots or replies with today's verifiers or marker. The old scores are kept.

    `overrides` is a CSV file of single marks or labels to replace with a person's.
    """
    return asyncio.run(regrade_run_async(run, experiment, overrides, Progress()))[0]


def list_budgets() -> list[Budget]:
    """Return every budget, with what each experiment has spent of it."""
    return statements()


def update_budget(
    name: str, *, limit_usd: float | None = None, reconcile: bool = False, settle_usd: float | None = None
) -> Budget:
    """Change a budget, and return its new state.

    In this order: `reconcile` asks OpenRouter what lost calls cost, `settle_usd` settles the remaining lost
    calls at that total, and `limit_usd` sets the limit.
    """
    if reconcile:
        run_in_new_loop(reconcile_budget(name))
    if settle_usd is not None:
        settle_lost(name, settle_usd)
    if limit_usd is not None:
        change_limit(name, limit_usd)
    return statement(name)


def check_machine() -> list[Check]:
    """Check what this machine can run, and say how to fix what it lacks."""
    return [*run_in_new_loop(diagnose()), check_cache()]


def preview_of(experiment: Experiment, pilot: PathLike | None, drop: float | None) -> Preview:
    return preview(experiment, read_record(Path(pilot)) if pilot else None, drop, study_sizing)


def demo_out(study: str) -> Path:
    """Return the default run folder of a study's demo."""
    return Path("runs", f"demo-{study.lower()}")


async def check_task_async(
    task: PathLike | Json, run: PathLike | None, seed: int, settings: Json, progress: Progress
) -> TaskCheck:
    dataset = read(run) if run else None
    resources = study_resources()
    entry, context = (task, SetContext()) if isinstance(task, dict) else find_task(task, dataset, resources)
    experiment = experiment_for_check(entry, seed, settings, resources, replace(context, progress=progress))
    for line in describe_downloads(experiment):
        progress.notice(line)
    return await run_gates(experiment, dataset, progress)


async def check_one_of_many(
    name: str, task: Path | Json, run: PathLike | None, seed: int, settings: Json, progress: Progress
) -> TaskCheck:
    """Check one task of a set. If it can't be loaded or built, that is a failed gate, and not an error."""
    try:
        return await check_task_async(task, run, seed, settings, progress)
    except SandboxError:
        raise  # this machine's fault, and not the task's
    except ShaketableError as error:
        gate = Gate(name="builds", passed=False, detail=str(error))
        return TaskCheck(task=name, task_hash="", seed=seed, passed=False, gates=[gate])


async def replay_trial_async(
    run: PathLike, trial: str, experiment: PathLike | None, progress: Progress, *, faults: bool, diff: bool
) -> Replay:
    record, file = read_record(Path(run)), Path(experiment) if experiment else None
    return await replay(record, trial, file, study_resources(), progress, faults=faults, diff=diff)


async def explain_trial_async(
    run: PathLike, trial: str, experiment: PathLike | None, progress: Progress, *, yes: bool
) -> "Explanation":
    from shaketable.replay.explain import explain  # here, since NumPy would slow every command's start

    record, file = read_record(Path(run).absolute()), Path(experiment) if experiment else None
    explanation = await explain(record, trial, file, study_resources(), progress, yes=yes)
    # The trial's page shows the answer. If a run holds the folder, it writes that page when it ends.
    if record.folder.report.is_dir():
        with suppress(ShaketableError), lock_run_folder(record.folder):
            update_report(record.folder.path)
    return explanation


async def judge_run_async(
    run: PathLike, request: JudgeRequest, progress: Progress
) -> tuple[JudgeResult, list[Findings]]:
    dataset = read(run)
    if len(dataset.sources) > 1:
        raise ShaketableError(f"{run}: holds several sets of results. Judge them one at a time.")
    path = dataset.sources[0].path.absolute()
    with lock_run_folder(RunFolder(path)) if dataset.record else nullcontext():
        calls, stopped, sample = await judge(dataset, request, study_resources(), progress)
        if dataset.record:
            summary, findings = write_run_outputs(RunFolder(path))
        else:
            dataset, folder = read(path), JudgingFolder.of(path, ours=False)
            summary = summarise(dataset)
            write_results(folder, dataset.rows, summary)
            write_findings(folder, findings := findings_of(dataset, summary))
    return JudgeResult(summary=summary, calls=calls, stopped=stopped, sample=sample), findings


async def regrade_run_async(
    run: PathLike, experiment: PathLike | None, overrides: PathLike | None, progress: Progress
) -> Results:
    folder = read_record(Path(run).absolute()).folder
    with lock_run_folder(folder):
        file, replaced = (Path(path) if path else None for path in (experiment, overrides))
        await regrade(read_record(folder.path), file, replaced, study_resources(), progress)
        return write_run_outputs(folder)
