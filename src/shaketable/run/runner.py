"""Run an experiment into a folder, or resume it there."""

import importlib.metadata
import uuid
from contextlib import AsyncExitStack, closing
from pathlib import Path

from shaketable.core.errors import CheckFailed
from shaketable.core.events import RunStarted, RunStopped, TaskSource
from shaketable.core.experiment import Experiment
from shaketable.core.plan import Plan
from shaketable.core.secrets import redact
from shaketable.gateway.gateway import open_gateway, read_key
from shaketable.record.layout import RunFolder
from shaketable.record.log import Log
from shaketable.record.reading import Record, read_so_far
from shaketable.run.approval import approve, warn_of_low_keys
from shaketable.run.capacity import make_room
from shaketable.run.confirmations import confirmation_notices, record_confirmations
from shaketable.run.elsewhere import Cluster
from shaketable.run.funding import open_account
from shaketable.run.machine import cores, describe_machine
from shaketable.run.preflight import check_oracles, rehearse, rehearse_audit
from shaketable.run.progress import Progress
from shaketable.run.quote import quote
from shaketable.run.reconciling import reconcile_run
from shaketable.run.resuming import check_same_agents, check_same_experiment, finished_trials
from shaketable.run.sitting import Sitting
from shaketable.run.staging import Stagehand
from shaketable.tasks.variables import secret_values


def default_jobs() -> int:
    return min(8, max(2, cores()))


async def run_plan(
    experiment: Experiment,
    folder: RunFolder,
    jobs: int,
    progress: Progress,
    *,
    yes: bool,
    cluster: Cluster | None = None,
) -> None:
    """The caller holds the folder's lock. A failure before the first trial leaves no record."""
    plan, record = experiment.plan, read_so_far(folder)
    check_same_experiment(record, plan)
    finished = len(finished_trials(record))
    if finished == plan.trial_count:
        return
    make_room(plan, 1 if cluster else jobs)
    run_id = record.run_id if record.sittings else uuid.uuid4().hex
    notices = [*experiment.notices, *confirmation_notices(experiment, run_id)]
    for notice in notices:
        progress.notice(notice)
    secrets, terms = _secrets(plan), quote(experiment, record)
    started = RunStarted(
        plan=plan,
        plan_hash=plan.hash,
        shaketable=importlib.metadata.version("shaketable"),
        machine=describe_machine(),
        jobs=jobs,
        notices=notices,
        run_id=run_id,
        task_sources={
            n: TaskSource(folder=_text(t.folder), setup_hash=t.setup_hash)
            for n, t in experiment.tasks.items()
        },
        approval=await approve(plan, terms, record, progress, yes=yes) if terms else None,
    )
    if terms:
        await warn_of_low_keys(plan, terms, progress)
    stagehand, versions = await _prepare(experiment, record, started, secrets, progress)
    if cluster:
        cluster.expect(versions)
    async with AsyncExitStack() as stack:
        gateway = await stack.enter_async_context(
            open_gateway(plan.models, experiment.scripts, experiment.own_faults)
        )
        log = stack.enter_context(closing(Log(folder.log)))
        log.append(started.model_copy(update={"agent_versions": versions}))
        record_confirmations(experiment, run_id)
        purse = None
        if terms:
            log.sync()  # the ledger must never know of a run that its folder doesn't
            purse = await stack.enter_async_context(open_account(terms, started.run_id, plan, folder))
            await reconcile_run(purse, record, log)
        spent = sum(ended.tally.cost_usd for ended in record.attempts()) if record.sittings else 0
        progress.started(plan.trial_count, finished, spent)
        sitting = Sitting(experiment, record, log, gateway, stagehand, secrets, progress, purse, cluster)
        await sitting.work_through(min(jobs, plan.trial_count - finished))
        if purse:
            await reconcile_run(purse, record, log)
        if sitting.stop_reason:
            log.append(RunStopped(reason=redact(sitting.stop_reason, secrets)))


def _text(folder: Path) -> str:
    return str(folder.absolute()).encode(errors="replace").decode()


def _secrets(plan: Plan) -> list[str]:
    keys = [key for name, model in plan.models.items() if (key := read_key(name, model))]
    return keys + secret_values([name for c in plan.conditions for name in c.settings.allow_env])


async def _prepare(
    experiment: Experiment, record: Record, started: RunStarted, secrets: list[str], progress: Progress
) -> tuple[Stagehand, dict[str, str]]:
    stagehand = Stagehand(experiment, [record.folder.path], progress, record.images)
    if experiment.quizzes:
        return stagehand, {}
    versions = await rehearse(experiment, stagehand)
    check_same_agents(record, versions)
    if why := await rehearse_audit(experiment.plan, stagehand):
        progress.notice(f"There will be no audit of who touched which file: {why}.")
    checked_here = any(earlier.approval and earlier.machine == started.machine for earlier in record.sittings)
    if started.approval and not checked_here:
        try:
            await check_oracles(experiment, stagehand, progress)
        except CheckFailed as failure:
            raise CheckFailed(redact(str(failure), secrets)) from None
    return stagehand, versions
