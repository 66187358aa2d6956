"""Load an experiment file and carry it out, from the first trial to the report.

The code of the report is imported late, so that the first trial starts sooner.
"""

import asyncio
import re
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from shaketable.analysis.findings import Findings
from shaketable.analysis.results import Summary
from shaketable.core.errors import ShaketableError
from shaketable.core.files import PathLike
from shaketable.core.progress import Progress
from shaketable.core.userfile import read_toml, validate
from shaketable.experiment.base import Experiment
from shaketable.experiment.loading import experiment_from, load_experiment
from shaketable.experiment.schema import ExperimentFile
from shaketable.experiment.task_sets import SetContext, is_set
from shaketable.record.layout import RunFolder
from shaketable.record.reading import read_so_far
from shaketable.record.writing import lock_run_folder
from shaketable.replay.reopening import sets_of_run
from shaketable.report.live import LiveReport
from shaketable.run.cluster.driver import open_cluster
from shaketable.run.preloading import preloading
from shaketable.run.runner import default_jobs, run_plan
from shaketable.studies.catalogue import study_resources

MAX_JOBS = 1000


def load(file: PathLike, progress: Progress | None = None) -> Experiment:
    """Load an experiment from its file, or from a folder that holds `experiment.toml`."""
    return load_experiment(_experiment_file(file), study_resources(), SetContext(progress or Progress()))


def load_to_run(file: PathLike, out: PathLike | None, progress: Progress) -> tuple[Experiment, Path]:
    """Load an experiment, and choose its run folder. If a run is there, the sets are as it had them."""
    path, resources, context = _experiment_file(file), study_resources(), SetContext()
    written = validate(ExperimentFile, table := read_toml(path), path)
    folder = Path(out or _default_out(written.name or path.stem))
    if any(map(is_set, written.tasks)):
        context = sets_of_run(read_so_far(RunFolder(folder.absolute())), resources)
    return experiment_from(table, path, resources, replace(context, progress=progress)), folder


def _experiment_file(named: PathLike) -> Path:
    return Path(named, "experiment.toml") if Path(named).is_dir() else Path(named)


def _default_out(name: str) -> Path:
    """Return the default run folder, `runs/NAME`, with the name made safe for a path."""
    return Path("runs", re.sub(r"[^\w.-]+", "-", name).strip(".-")[:60] or "run")


async def run_and_report(
    experiment: Experiment,
    out: Path,
    jobs: int | None,
    progress: Progress,
    *,
    yes: bool,
    ray: str | None = None,
    live: bool = True,
) -> tuple[Summary, list[Findings]]:
    """Run or resume an experiment in `out`, then write its results and report.

    They are written for an interrupted run too, if that is possible. With `live`, the report is also kept
    current while the run goes on.
    """
    if jobs is not None and not 1 <= jobs <= MAX_JOBS:
        raise ShaketableError(f"jobs should be from 1 to {MAX_JOBS:,}, not {jobs}.")
    folder = RunFolder(out.absolute())
    updates = LiveReport(experiment.plan.name, experiment.file, out, progress)
    with lock_run_folder(folder), closing(updates):
        try:
            async with open_cluster(ray, experiment, folder, progress) as cluster:
                jobs = jobs or (min(cluster.capacity, MAX_JOBS) if cluster else default_jobs(experiment))
                try:
                    told = updates if live else progress
                    with preloading(experiment.plan, ["shaketable.outputs"]):
                        await run_plan(experiment, folder, jobs, told, yes=yes, cluster=cluster)
                finally:
                    updates.stop()
        except (asyncio.CancelledError, OSError):
            with suppress(ShaketableError, OSError):
                _write_outputs(folder)
            raise
        return _write_outputs(folder)


def _write_outputs(folder: RunFolder) -> tuple[Summary, list[Findings]]:
    from shaketable.outputs import write_run_outputs

    return write_run_outputs(folder)
