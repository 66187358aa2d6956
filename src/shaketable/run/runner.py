"""Run an experiment into a folder, or resume it there."""

import importlib.metadata
import resource
from contextlib import closing

from shaketable.core.events import RunStarted, RunStopped
from shaketable.core.experiment import Experiment
from shaketable.core.plan import Trial
from shaketable.core.secrets import redact
from shaketable.gateway.gateway import open_gateway, read_key
from shaketable.record.layout import RunFolder
from shaketable.record.log import Log
from shaketable.record.reading import read_so_far
from shaketable.run.machine import cores, describe_machine
from shaketable.run.progress import Progress
from shaketable.run.resuming import check_same_experiment, finished_trials, jobs_left
from shaketable.run.sitting import Sitting
from shaketable.run.staging import Stagehand
from shaketable.tasks.variables import secret_values


def default_jobs() -> int:
    return min(8, max(2, cores()))


async def run_plan(experiment: Experiment, folder: RunFolder, jobs: int, progress: Progress) -> None:
    """The caller holds the folder's lock. A failure before the first trial leaves no record."""
    plan, record = experiment.plan, read_so_far(folder)
    check_same_experiment(record, plan)
    finished = len(finished_trials(record))
    if finished == plan.trial_count:
        return
    for notice in experiment.notices:
        progress.notice(notice)
    secrets = [key for name, model in plan.models.items() if (key := read_key(name, model))]
    secrets += secret_values([name for condition in plan.conditions for name in condition.settings.allow_env])
    _allow_many_open_files()
    stagehand = Stagehand(experiment.tasks, [experiment.file, folder.path], progress)
    await _rehearse(experiment, stagehand)
    async with open_gateway(plan.models, experiment.scripts) as gateway:
        with closing(Log(folder.log)) as log:
            log.append(_started(experiment, jobs))
            spent = sum(ended.tally.cost_usd for ended in record.attempts()) if record.sittings else 0
            progress.started(plan.trial_count, finished, spent)
            sitting = Sitting(experiment, record, log, gateway, stagehand, secrets, progress)
            await sitting.work_through(jobs_left(record, plan), min(jobs, plan.trial_count - finished))
            if sitting.stop_reason:
                log.append(RunStopped(reason=redact(sitting.stop_reason, secrets)))


async def _rehearse(experiment: Experiment, stagehand: Stagehand) -> None:
    """Build every task and start one sandbox, so that what can't work fails before any model is called."""
    plan = experiment.plan
    different = {(c.settings.agent, *c.settings.allow_env): c for c in plan.conditions}.values()
    for task in plan.tasks:
        for condition in different:
            stage = await stagehand.stage(Trial(plan.block(task, 1), condition))
    async with stage.environment.start(network=False):
        return


def _allow_many_open_files() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _started(experiment: Experiment, jobs: int) -> RunStarted:
    return RunStarted(
        plan=experiment.plan,
        plan_hash=experiment.plan.hash,
        shaketable=importlib.metadata.version("shaketable"),
        machine=describe_machine(),
        jobs=jobs,
        notices=list(experiment.notices),
    )
