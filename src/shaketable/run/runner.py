"""Run an experiment into a folder, or resume it there."""

import importlib.metadata
import uuid
from contextlib import AsyncExitStack, closing

from shaketable.core.concurrency import in_thread
from shaketable.core.errors import ShaketableError
from shaketable.core.events import RunStarted, RunStopped
from shaketable.core.locks import owner_lock
from shaketable.core.plan import Plan
from shaketable.core.progress import Progress
from shaketable.core.secrets import redact
from shaketable.experiment.base import Experiment
from shaketable.experiment.commands import describe_commands
from shaketable.experiment.judges import remember_as_own
from shaketable.formats.imported import list_few
from shaketable.gateway.gateway import open_gateway, read_header_variables, read_key
from shaketable.record.layout import RunFolder
from shaketable.record.log import Log
from shaketable.record.reading import read_so_far
from shaketable.report.figures import printable
from shaketable.run.account import open_account, reconcile_finished_run, reconcile_run
from shaketable.run.approval import approve, describe_downloads, quote, warn_of_low_keys
from shaketable.run.capacity import ensure_capacity
from shaketable.run.confirmations import confirmation_notices, record_confirmations
from shaketable.run.executor import Cluster, LocalExecutor
from shaketable.run.resuming import (
    RemainingTrials,
    check_same_experiment,
    finished_trials,
    upgraded_tasks,
)
from shaketable.run.scheduler import Scheduler
from shaketable.run.stopping import TrialsUntilDecided, trials_needed
from shaketable.run.task_checks import check_before_run, has_oracle, name_failed_oracles
from shaketable.run.task_copies import keep_tasks, notices_of_no_copy
from shaketable.sandbox.background import in_background
from shaketable.sandbox.cache_limit import using_the_cache
from shaketable.sandbox.machine import cores, describe_machine
from shaketable.tasks.variables import given_to_tasks, secret_values


def default_jobs(experiment: Experiment) -> int:
    """Return how many trials run at once on this machine, unless the user chooses."""
    if experiment.command_tasks:
        return 1  # their attempts share a folder
    return min(8, max(2, cores()))


@using_the_cache()
async def run_plan(
    experiment: Experiment,
    folder: RunFolder,
    jobs: int,
    progress: Progress,
    *,
    yes: bool,
    cluster: Cluster | None = None,
) -> None:
    """Run every trial of an experiment that `folder` doesn't yet hold, `jobs` at a time.

    It checks that the plan matches any earlier start of the run, gets the cost approved (`yes` approves it
    without asking), builds and checks the tasks, and then hands the trials to the `Scheduler`. A failure
    before the first trial leaves no record. The caller must hold the folder's lock.
    """
    plan, record = experiment.plan, read_so_far(folder)
    check_same_experiment(record, experiment)
    finished = len(finished_trials(record))
    needed = trials_needed(record, experiment)
    if finished == needed:
        await reconcile_finished_run(record)
        return
    mcp_servers = max((len(task.agent_tools.mcp_servers) for task in experiment.tasks.values()), default=0)
    ensure_capacity(plan, 1 if cluster else jobs, mcp_servers)
    run_id = record.run_id if record.starts else uuid.uuid4().hex
    notices = [*experiment.notices, *confirmation_notices(experiment, run_id)]
    if upgraded := upgraded_tasks(record, experiment):
        notices.append(
            f"The run began with an earlier version of {list_few(upgraded)}. `regrade` grades all its trials"
            " with this one."
        )
    if experiment.question_tasks and finished and not (record.starts[0].question_files or record.regrades):
        progress.notice(
            "The run's earlier trials were marked by an older marker. `regrade` marks them all with the"
            " current one."
        )
    for notice in notices:
        progress.notice(notice)
    secrets, cost = secrets_of(plan), quote(experiment, record)
    # Commands are approved at each start, since the run folder that says they were may be someone else's.
    commands = list(describe_commands(experiment.command_tasks.values()))
    downloads = [] if record.starts else list(describe_downloads(experiment))
    for line in (*commands, *downloads):
        progress.notice(line)
    started = RunStarted(
        plan=plan,
        plan_hash=plan.hash,
        shaketable=importlib.metadata.version("shaketable"),
        machine=describe_machine(),
        jobs=jobs,
        notices=notices,
        run_id=run_id,
        experiment_file=printable(str(experiment.file.resolve())) if experiment.file.is_file() else None,
        run_folder=printable(str(folder.path.resolve())),
        judges=experiment.judges,
        approval=await approve(plan, cost, record, progress, yes=yes) if cost else None,
    )
    earlier = record.starts[-1].approval if record.starts else None
    just_approved = yes or (started.approval and started.approval is not earlier)
    if (commands or downloads) and not (just_approved or await progress.confirm_cost()):
        what = "command" if commands else "task"
        raise ShaketableError(
            f"Not approved, so no {what} was run. Say yes at a terminal, or pass --yes (yes=True in Python)."
        )
    if cost:
        await warn_of_low_keys(plan, cost, progress)
    async with in_background():
        checked = await check_before_run(experiment, record, started, secrets, progress)
    builder, versions = checked.builder, checked.agent_versions
    if checked.experiment is not experiment:  # a set has left some tasks out
        notices = [*checked.experiment.notices, *notices[len(experiment.notices) :]]
        experiment, plan = checked.experiment, checked.experiment.plan
        needed = trials_needed(record, experiment)
        started = started.model_copy(update={"plan": plan, "plan_hash": plan.hash})
    notices += checked.warnings
    sources = await in_thread(keep_tasks, experiment.tasks, folder)
    for notice in notices_of_no_copy(experiment.tasks, sources):
        progress.notice(notice)
    if cluster:
        cluster.expect(versions, builder.digests)
    async with AsyncExitStack() as stack:
        gateway = await stack.enter_async_context(open_gateway(plan.models, experiment.scripts))
        log = stack.enter_context(closing(Log(folder.log)))
        learnt = {"agent_versions": versions, "notices": notices, "task_sources": sources}
        learnt["question_files"] = {n: str(t.file.absolute()) for n, t in experiment.question_tasks.items()}
        learnt["image_digests"] = builder.digests
        log.append(started.model_copy(update=learnt))
        stack.enter_context(owner_lock(folder.running))
        record_confirmations(experiment, run_id)
        if experiment.judges:
            remember_as_own(experiment.judges)
        ledger = None
        if cost:
            log.sync()  # the run must be in its folder before the ledger learns of it
            ledger = await stack.enter_async_context(open_account(cost, started.run_id, plan, folder))
            await reconcile_run(ledger, record, log)
        spent = sum(ended.tally.cost_usd for ended in record.attempts()) if record.starts else 0
        progress.started(needed, finished, spent)
        source = (TrialsUntilDecided if plan.stopping else RemainingTrials)(record, experiment)
        executor = cluster or LocalExecutor(builder, record)
        scheduler = Scheduler(plan, source, executor, record, log, gateway, secrets, progress, ledger)
        await scheduler.run(min(jobs, needed - finished))
        if ledger:
            await reconcile_run(ledger, record, log)
        if scheduler.stop_reason:
            log.append(RunStopped(reason=redact(scheduler.stop_reason, secrets)))
    if has_oracle(plan) and (failed := name_failed_oracles(experiment, read_so_far(folder))):
        progress.notice(failed)


def secrets_of(plan: Plan) -> list[str]:
    """Return the values to keep out of the record: the models' keys, and any secrets that a task is given."""
    keys = [key for name, model in plan.models.items() if (key := read_key(name, model))]
    keys += [v for name, model in plan.models.items() for v in read_header_variables(name, model).values()]
    return keys + secret_values(given_to_tasks(plan))
