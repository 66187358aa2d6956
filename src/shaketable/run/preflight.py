"""What must work on this machine before any model is called."""

import tempfile
from functools import partial
from pathlib import Path

from shaketable.core.errors import CheckFailed, Ended, SandboxError
from shaketable.core.events import AttemptEvent, CommandRan, Graded
from shaketable.core.experiment import Experiment
from shaketable.core.hashing import canonical
from shaketable.core.outcome import Outcome
from shaketable.core.plan import Condition, Plan, Trial
from shaketable.core.settings import Settings
from shaketable.gateway.gateway import Gateway
from shaketable.record.layout import RunFolder
from shaketable.run.attempt import Attempt, Result
from shaketable.run.progress import Progress
from shaketable.run.staging import Stagehand
from shaketable.run.team import Team
from shaketable.run.workspaces import open_workspaces
from shaketable.support.home import home

_BEARING_ON_THE_ORACLE = {
    "sandbox",
    "network",
    "allow_env",
    "grading",
    "primary_score",
    "pass_threshold",
    "task_args",
}
_SHOWN_CHARACTERS = 1500


async def rehearse(experiment: Experiment, stagehand: Stagehand) -> dict[str, str]:
    """Build every task and start one sandbox. Gives the version of each condition's outside agent."""
    plan, versions = experiment.plan, {}
    for task in plan.tasks:
        for condition in {_staging_of(c): c for c in plan.conditions}.values():
            stage = await stagehand.stage(Trial(plan.block(task, 1), condition))
            versions[_staging_of(condition)] = stage.agent_version
    async with stage.environment.start(network=False):
        return {c.id: version for c in plan.conditions if (version := versions[_staging_of(c)])}


def _staging_of(condition: Condition) -> str:
    settings = condition.settings
    return canonical(
        [
            settings.sandbox,
            settings.agent,
            settings.agent_args.version,
            settings.allow_env,
            settings.task_args,
        ]
    )


async def rehearse_audit(plan: Plan, stagehand: Stagehand) -> str | None:
    """Why this machine can't attribute, if the plan asks it to and it can't."""
    audited = next((condition for condition in plan.conditions if condition.settings.audit), None)
    if audited is None:
        return None
    alone = audited.model_copy(update={"settings": audited.settings.model_copy(update={"team_size": 1})})
    trial = Trial(plan.block(next(iter(plan.tasks)), 1), alone)
    start = partial((await stagehand.stage(trial)).environment.start, network=False)
    with tempfile.TemporaryDirectory(prefix="audit-", dir=home()) as scratch:
        async with open_workspaces(start, trial, Path(scratch, "audit"), lambda _: None) as workspaces:
            return workspaces.unattributed


async def check_oracles(experiment: Experiment, stagehand: Stagehand, progress: Progress) -> None:
    """Money isn't spent on a task that can't be passed."""
    plan = experiment.plan
    oracles = map(as_oracle, filter(plan.paid_model_of, plan.conditions))
    conditions = {condition.settings.model_dump_json(): condition for condition in oracles}
    for name, task in experiment.tasks.items():
        if not all(episode.solution for episode in task.episodes):
            continue
        progress.notice(f"Checking that the solution of {name} passes here.")
        for condition in conditions.values():
            result, events = await play_alone(plan, Trial(plan.block(name, 1), condition), stagehand)
            score = min(result.scores.values(), default=None) if result.score is None else result.score
            if score is None or score < condition.settings.pass_threshold:
                raise CheckFailed(
                    f"{task.folder}: its own solution doesn't pass here, so no model was called.\n"
                    + explain(result, events)
                )


def as_oracle(condition: Condition) -> Condition:
    kept = condition.settings.model_dump(include=_BEARING_ON_THE_ORACLE)
    return condition.model_copy(update={"settings": Settings(agent="oracle", **kept)})


async def play_alone(plan: Plan, trial: Trial, stagehand: Stagehand) -> tuple[Result, list[AttemptEvent]]:
    """An attempt that needs no model, and is no part of any run."""
    events: list[AttemptEvent] = []
    stage = await stagehand.stage(trial)
    with tempfile.TemporaryDirectory(prefix="attempt-", dir=home()) as scratch:
        folder = RunFolder(Path(scratch))
        folder.record.mkdir()
        team = Team(plan, trial, Gateway({}), None, events.append)
        try:
            return await Attempt(trial, 1, stage, folder, events.append).play(team), events
        except (SandboxError, Ended) as error:
            return Result(Outcome.INFRASTRUCTURE_ERROR, str(error)), events


def explain(result: Result, events: list[AttemptEvent]) -> str:
    scores = ", ".join(f"{name} {score:g}" for name, score in result.scores.items())
    lines = [": ".join(filter(None, (result.outcome, result.detail, scores)))]
    if result.score is None and result.scores:
        lines.append("If only one of these rewards is the score, name it with primary_score.")
    for event in events:
        if isinstance(event, CommandRan | Graded) and (output := (event.output or "").strip()):
            who = "verifier" if isinstance(event, Graded) else "solution"
            lines.append(f"The {who} said:\n{output[-_SHOWN_CHARACTERS:]}")
    return "\n".join(lines)
