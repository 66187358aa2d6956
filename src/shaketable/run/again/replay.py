"""Run a trial's agent again in a fresh sandbox, on the replies that its model gave."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from shaketable.core.base import Frozen
from shaketable.core.errors import Ended, ShaketableError
from shaketable.core.events import AttemptEnded, AttemptEvent, ToolCalled, ToolReturned
from shaketable.core.experiment import Builtins, Experiment
from shaketable.core.fault import Profile
from shaketable.core.outcome import Outcome
from shaketable.core.plan import Trial
from shaketable.core.secrets import redact
from shaketable.faults.catalogue import KINDS
from shaketable.gateway.gateway import Gateway
from shaketable.record.layout import RunFolder
from shaketable.record.reading import Record
from shaketable.run.again.comparing import FileDifference, against_the_oracle
from shaketable.run.again.recording import Recording
from shaketable.run.again.sources import reopen
from shaketable.run.attempt import Attempt
from shaketable.run.progress import Progress
from shaketable.run.staging import Stagehand
from shaketable.run.team import Team
from shaketable.support.home import home
from shaketable.support.spelling import suggest
from shaketable.tasks.variables import secret_values


class Difference(Frozen):
    call: int  # from 1, in the order of the record
    tool: str
    input: str
    recorded: str | None  # null where no result came
    replayed: str | None


class Replay(Frozen):
    version: Literal[1] = 1
    trial: str
    faults: bool
    calls: int
    first_difference: Difference | None
    outcome: Outcome
    score: float | None
    scores: dict[str, float]
    recorded_score: float | None
    against_oracle: list[FileDifference] | None
    notices: list[str]


async def replay(
    record: Record,
    name: str,
    file: Path | None,
    builtins: Builtins,
    progress: Progress,
    *,
    faults: bool,
    diff: bool,
) -> Replay:
    ended = _find(record, name)
    experiment = reopen(record, [ended.task], file, builtins)
    plan, condition = record.plan, record.plan.by_id[ended.condition_id]
    profile = plan.profiles[condition.settings.faults] if faults else Profile(rate=0, weights={})
    if lacking := profile.weights.keys() - KINDS.keys() - experiment.own_faults.keys():
        raise ShaketableError(
            f"The fault {min(lacking)} needs its file as it was. Name the experiment with --experiment."
        )
    free = {key: model.model_copy(update={"prices": None}) for key, model in plan.models.items()}
    plan = plan.model_copy(
        update={"models": free, "profiles": plan.profiles | {condition.settings.faults: profile}}
    )
    trial, recorded = (
        Trial(plan.block(ended.task, ended.repeat), condition),
        list(record.transcript(ended.trial, ended.attempt)),
    )
    model = plan.model_of(condition)
    gateway = Gateway({model: Recording(recorded)} if model else {}, KINDS | experiment.own_faults)
    stagehand = Stagehand(experiment, [record.folder.path], progress, record.images)
    stage = await stagehand.stage(trial)
    events: list[AttemptEvent] = []
    with tempfile.TemporaryDirectory(prefix="replay-", dir=home()) as scratch:
        folder = RunFolder(Path(scratch))
        folder.record.mkdir()
        team = Team(plan, trial, gateway, None, events.append)
        try:
            result = await Attempt(trial, 1, stage, folder, events.append).play(team)
        except Ended as ending:
            raise ShaketableError(f"The replay could not be run: {ending}") from None
        differences = await against_the_oracle(plan, trial, stagehand, folder) if diff else None
    replayed = Replay(
        trial=ended.trial,
        faults=faults,
        calls=sum(isinstance(event, ToolCalled) for event in events),
        first_difference=_first_difference(recorded, events),
        outcome=result.outcome,
        score=result.score,
        scores=result.scores,
        recorded_score=ended.score,
        against_oracle=differences,
        notices=_notices(record, experiment, ended, stage.agent_version),
    )
    return Replay.model_validate_json(
        redact(replayed.model_dump_json(), secret_values(condition.settings.allow_env))
    )


def _find(record: Record, name: str) -> AttemptEnded:
    """By its id, or any start of it that fits one trial."""
    last = {ended.trial: ended for ended in record.attempts()}
    fitting = [name] if name in last else [trial for trial in last if trial.startswith(name)]
    if len(fitting) != 1:
        problem = f"has {len(fitting) or 'no'} trials whose id starts with '{name}'"
        raise ShaketableError(
            f"{record.folder.path}: {problem}. {suggest('' if fitting else name, fitting or last)}"
        )
    return last[fitting[0]]


def _first_difference(
    recorded: Sequence[AttemptEvent], replayed: Sequence[AttemptEvent]
) -> Difference | None:
    before, now = (
        {(e.agent, e.call): e for e in events if isinstance(e, ToolReturned)}
        for events in (recorded, replayed)
    )
    for number, call in enumerate((e for e in recorded if isinstance(e, ToolCalled)), start=1):
        old, new = before.get((call.agent, call.call)), now.get((call.agent, call.call))
        if (old and old.gist) != (new and new.gist):
            return Difference(
                call=number, tool=call.tool, input=call.input, recorded=_seen(old), replayed=_seen(new)
            )
    return None


def _seen(returned: ToolReturned | None) -> str | None:
    return None if returned is None else returned.true if returned.shown is None else returned.shown


def _notices(record: Record, experiment: Experiment, ended: AttemptEnded, version: str | None) -> list[str]:
    before = record.sittings[-1].agent_versions.get(ended.condition_id)
    notices = {
        f"The run had {before}, and this replay {version}.": before != version,
        "The task's tests or limits have changed since the run.": experiment.tasks[ended.task].hash
        != record.plan.tasks[ended.task],
        "A team's members may take their turns in another order.": record.plan.by_id[
            ended.condition_id
        ].settings.team_size
        > 1,
    }
    return [notice for notice, applies in notices.items() if applies]
