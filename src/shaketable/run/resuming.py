"""What is left to do in a run folder that may have been started before."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from shaketable.budget.books import Hold
from shaketable.core import events
from shaketable.core.errors import ShaketableError
from shaketable.core.events import AttemptEvent, AttemptStarted, WorkFrozen
from shaketable.core.experiment import Experiment
from shaketable.core.hashing import canonical
from shaketable.core.model import Model
from shaketable.core.outcome import Outcome
from shaketable.core.plan import Plan, Trial
from shaketable.core.task import Task
from shaketable.record.reading import Record

_MOST_DIFFERENCES = 15


@dataclass(frozen=True)
class Job:
    trial: Trial
    attempt: int
    cut_short: AttemptStarted | None  # the attempt before this one, if it has yet to be closed
    only_grading: bool = False  # the agent has had its try, and its work was saved
    earmark: Hold | None = None
    workers_lost: int = 0  # under this trial, in this sitting


def check_same_experiment(record: Record, plan: Plan) -> None:
    """Only changes that leave earlier trials meaning the same may amend a run."""
    if not record.sittings:
        return
    before = record.plan
    models = {name: _amended(record, name, plan.models.get(name, old)) for name, old in before.models.items()}
    allowed = before.model_copy(update={"repeats": max(before.repeats, plan.repeats), "models": models})
    if allowed.hash == plan.hash:
        return
    old, new = dict(_facts(allowed)), dict(_facts(plan))
    changed = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    if "conditions" in changed:  # a level brings its profile or model with it, which says nothing more
        changed = [
            key
            for key in changed
            if (key in old and key in new) or not key.startswith(("profiles.", "models."))
        ]
    lines = [f"  {key}: {old.get(key, 'absent'):.80} -> {new.get(key, 'absent'):.80}" for key in changed]
    raise ShaketableError(
        f"{record.folder.path} holds a run of a different experiment:\n"
        + "\n".join(lines[:_MOST_DIFFERENCES] or ["  the order of the conditions, or the contrasts"])
        + "\nUndo the change to resume it, or choose another --out."
    )


def check_same_agents(record: Record, versions: dict[str, str]) -> None:
    """A program on PATH can update itself between sittings."""
    for condition, before in record.sittings[-1].agent_versions.items() if record.sittings else ():
        if (now := versions.get(condition)) != before:
            raise ShaketableError(
                f"{record.folder.path} was begun with {before}, and PATH now has {now}. Put the first back on"
                " PATH to resume it, or choose another --out. agent_args.version pins a new run."
            )


def _amended(record: Record, name: str, new: Model) -> Model:
    """A model may change its price and its pace. Until it has answered, it may be mended in any way."""
    old = record.plan.models[name]
    if old == new:
        return old
    own = (
        ended for ended in record.attempts() if record.plan.by_id[ended.condition_id].settings.model == name
    )
    if not any(ended.tally.model_calls or ended.outcome.final for ended in own):
        return new
    return old.model_copy(update={"prices": new.prices, "max_concurrent": new.max_concurrent})


def _facts(plan: Plan) -> Iterator[tuple[str, str]]:
    def flat(prefix: str, value: object) -> Iterator[tuple[str, str]]:
        if isinstance(value, dict):
            for key, inner in value.items():
                yield from flat(f"{prefix}{key}.", inner)
        else:
            yield prefix.removesuffix("."), canonical(value)

    yield from flat("", plan.model_dump(mode="json", exclude={"conditions", "contrasts", "tasks"}))
    yield from ((f"the files of the task {name}", content[:12]) for name, content in plan.tasks.items())
    yield "conditions", "; ".join(condition.name for condition in plan.conditions)
    every = [
        dict(flat("settings.", condition.settings.model_dump(mode="json"))) for condition in plan.conditions
    ]
    for key in {key: None for settings in every for key in settings}:
        yield key, ", ".join(dict.fromkeys(settings.get(key, "absent") for settings in every))


def finished_trials(record: Record) -> set[str]:
    return {ended.trial for ended in record.ended.values() if ended.outcome.final}


def work_is_saved(task: Task, transcript: Iterable[AttemptEvent]) -> bool:
    return any(isinstance(event, WorkFrozen) and event.episode == len(task.episodes) for event in transcript)


def provider_hung(transcript: Iterable[AttemptEvent]) -> bool:
    """Time ran out during paid calls, and none was ever answered. So the agent has not had its try."""
    out: dict[int, str] = {}  # each agent's latest hold, while its call is under way
    left, answered = set(), set()
    for event in transcript:
        match event:
            case events.Reserved():
                out[event.agent] = event.hold
            case events.ModelAnswered() | events.ModelFailed():
                out.pop(event.agent, None)
            case events.Settled() if event.usd:
                answered.add(event.hold)
            case events.AgentEnded(outcome=Outcome.TIMEOUT) if event.agent in out:
                left.add(out.pop(event.agent))
    return bool(left) and not left & answered


def jobs_left(record: Record, experiment: Experiment) -> Iterator[list[Job]]:
    """Block by block, so that stopping early starves no one condition. Saved work comes first: it is free."""
    plan, finished = experiment.plan, finished_trials(record)
    attempts = dict(sorted((*record.ended, *record.cut_short)))
    for started in (one for one in record.cut_short.values() if one.task in experiment.tasks):
        transcript = list(record.transcript(started.trial, started.attempt))
        if work_is_saved(experiment.tasks[started.task], transcript) and not provider_hung(transcript):
            trial = Trial(plan.block(started.task, started.repeat), plan.by_id[started.condition_id])
            finished.add(trial.id)
            yield [Job(trial, started.attempt, started, only_grading=True)]
    for block in plan.blocks():
        left = [(t, attempts.get(t.id, 0)) for t in plan.trials(block) if t.id not in finished]
        if left:
            yield [Job(trial, last + 1, record.cut_short.get((trial.id, last))) for trial, last in left]
