"""What is left to do in a run folder that may have been started before."""

from collections.abc import Iterator
from dataclasses import dataclass

from shaketable.core.errors import ShaketableError
from shaketable.core.events import AttemptStarted
from shaketable.core.hashing import canonical
from shaketable.core.plan import Plan, Trial
from shaketable.record.reading import Record

_MOST_DIFFERENCES = 15


@dataclass(frozen=True)
class Job:
    trial: Trial
    attempt: int
    cut_short: AttemptStarted | None  # the attempt before this one, if it has yet to be closed


def check_same_experiment(record: Record, plan: Plan) -> None:
    """More repeats are the one change that leaves earlier trials meaning the same."""
    if not record.sittings:
        return
    before = record.plan
    allowed = before.model_copy(update={"repeats": max(before.repeats, plan.repeats)})
    if allowed.hash == plan.hash:
        return
    old, new = dict(_facts(allowed)), dict(_facts(plan))
    changed = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    lines = [f"  {key}: {old.get(key, 'absent'):.80} -> {new.get(key, 'absent'):.80}" for key in changed]
    raise ShaketableError(
        f"{record.folder.path} holds a run of a different experiment:\n"
        + "\n".join(lines[:_MOST_DIFFERENCES] or ["  the order of the conditions, or the contrasts"])
        + "\nUndo the change to resume it, or choose another --out."
    )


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


def jobs_left(record: Record, plan: Plan) -> Iterator[Job]:
    """Block by block, so that stopping early starves no one condition."""
    finished = finished_trials(record)
    attempts = dict(sorted((*record.ended, *record.cut_short)))
    for block in plan.blocks():
        for trial in plan.trials(block):
            if trial.id not in finished:
                last = attempts.get(trial.id, 0)
                yield Job(trial, last + 1, record.cut_short.get((trial.id, last)))
