"""Reading a run folder's log, transcripts and audits."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from shaketable.core import events
from shaketable.core.audit import AUDIT_VERSION, AuditEvent
from shaketable.core.base import share_field_sets
from shaketable.core.errors import ShaketableError
from shaketable.core.events import AttemptEnded, AttemptEvent, AttemptStarted, RunEvent, RunStarted
from shaketable.core.locks import owner_is_alive
from shaketable.core.outcome import Outcome
from shaketable.core.plan import Plan, Trial
from shaketable.core.sandbox import ImageFacts, SandboxName
from shaketable.core.userfile import suggest
from shaketable.record.layout import RunFolder
from shaketable.record.log import read_log
from shaketable.record.tally import TallyCounter

_RUN_EVENTS: TypeAdapter[RunEvent] = TypeAdapter(RunEvent)
ATTEMPT_EVENTS: TypeAdapter[AttemptEvent] = TypeAdapter(AttemptEvent)
_AUDIT_EVENT = TypeAdapter(AuditEvent)

_REGRADED = ("outcome", "detail", "score", "scores", "notes")

AttemptKey = tuple[str, int]  # the trial's id and the attempt's number


@dataclass
class Record:
    """The content of a run's log, with access to its transcripts."""

    folder: RunFolder
    starts: list[RunStarted] = field(default_factory=list)  # one for each run, resumption and regrade
    regrade_starts: list[RunStarted] = field(default_factory=list)  # those of them that `regrade` wrote
    images: dict[str, ImageFacts] = field(default_factory=dict)  # by task
    ended: dict[AttemptKey, AttemptEnded] = field(default_factory=dict)
    cut_short: dict[AttemptKey, AttemptStarted] = field(default_factory=dict)  # started, but not ended
    running: dict[AttemptKey, AttemptStarted] = field(default_factory=dict)  # under way in a live run
    reconciled: dict[str, events.Reconciled] = field(default_factory=dict)  # by hold id
    regrades: dict[AttemptKey, list[events.Regraded]] = field(default_factory=dict)
    overrides: dict[AttemptKey, list[events.Overridden]] = field(default_factory=dict)  # oldest first
    stopped: str | None = None  # why the run stopped early, if it did after its latest start

    @property
    def plan(self) -> Plan:
        """The plan in force, which is that of the latest start."""
        return self.starts[-1].plan

    @property
    def run_id(self) -> str:
        return self.starts[0].run_id

    @property
    def backends(self) -> dict[str, SandboxName]:
        """The sandbox back end that each task has run in."""
        return {task: image.sandbox for task, image in self.images.items()}

    @property
    def image_digests(self) -> dict[str, str]:
        """The digest that each pulled image had when the run first used it, by the image's name."""
        return {name: one for start in reversed(self.starts) for name, one in start.image_digests.items()}

    def trial_of(self, attempt: AttemptStarted | AttemptEnded) -> Trial:
        """The trial of the plan that an attempt belongs to."""
        block = self.plan.block(attempt.task, attempt.repeat)
        return self.plan.trial(block, self.plan.by_id[attempt.condition_id])

    def transcript(
        self, trial: str, attempt: int, skip: re.Pattern[bytes] | None = None
    ) -> Iterator[AttemptEvent]:
        """Yield an attempt's events, followed by a `Graded` event for each time that it was regraded.

        Lines whose start matches `skip` are not read.
        """
        file = self.folder.transcript(trial, attempt)
        yield from read_log(file, ATTEMPT_EVENTS, skip) if file.exists() else ()
        for regrade in self.regrades.get((trial, attempt), ()):
            error = regrade.detail if regrade.outcome is Outcome.VERIFIER_ERROR else None
            scored = regrade.model_dump(include={"at", "score", "scores", "output"})
            yield events.Graded(
                episode=self.ended[trial, attempt].tally.episodes, live=False, error=error, **scored
            )

    def marked_batches(self, trial: str, attempt: int) -> tuple[events.MarkedBatch, ...]:
        """The batches of an attempt at a question task, as `regrade` last marked them, if it ever did."""
        regrades = self.regrades.get((trial, attempt))
        return regrades[-1].batches if regrades else ()

    def earlier_scores(self, key: AttemptKey) -> list[dict[str, float]]:
        """Return the scores of each grading of an attempt that a later one replaced, oldest first."""
        regrades = self.regrades.get(key)
        return [self.ended[key].scores, *(one.scores for one in regrades[:-1])] if regrades else []

    def as_interrupted(self, started: AttemptStarted) -> AttemptEnded:
        """Make the `AttemptEnded` event for an attempt that was cut short, from its transcript."""
        transcript = list(self.transcript(started.trial, started.attempt))
        at = transcript[-1].at if transcript else started.at
        return AttemptEnded(
            **started.model_dump(exclude={"type", "at"}),
            at=at,
            outcome=Outcome.INTERRUPTED,
            detail="the run stopped before this attempt had ended",
            score=None,
            scores={},
            seconds=at - started.at,
            tally=TallyCounter(transcript).tally(),
        )

    def attempts(self) -> list[AttemptEnded]:
        """Return every attempt but the running ones, with regrades and reconciled costs applied.

        They are sorted by task, repeat, condition and attempt, so the order doesn't depend on timing.
        """
        every = self.ended | {key: self.as_interrupted(started) for key, started in self.cut_short.items()}
        for key, (*_, regrade) in self.regrades.items():
            every[key] = every[key].model_copy(update={name: getattr(regrade, name) for name in _REGRADED})
        for reconciled in self.reconciled.values():
            if ended := every.get((reconciled.trial, reconciled.attempt)):
                every[reconciled.trial, reconciled.attempt] = _with_cost(ended, reconciled)
        position = {condition.id: number for number, condition in enumerate(self.plan.conditions)}
        return sorted(
            every.values(), key=lambda one: (one.task, one.repeat, position[one.condition_id], one.attempt)
        )


def read_record(path: Path) -> Record:
    """Read the record of the run in `path`, or raise a `ShaketableError` if there is none."""
    folder = RunFolder(path)
    was_running = owner_is_alive(folder.running)  # asked twice, since a run may start or end while we read
    record = read_so_far(folder)
    if not record.starts:
        inner = sorted(str(log.parents[1]) for log in path.glob("*/record/run.jsonl"))
        hint = f" These are: {', '.join(inner[:10])}." if inner else " `shaketable run` makes one."
        raise ShaketableError(f"{path}: is not a run folder.{hint}")
    if was_running or owner_is_alive(folder.running):
        record.running = {key: one for key, one in record.cut_short.items() if one.at >= record.starts[-1].at}
        record.cut_short = {key: one for key, one in record.cut_short.items() if key not in record.running}
    return record


def read_so_far(folder: RunFolder) -> Record:
    """Read whatever a run folder's log holds. If the run hasn't started, the record is empty."""
    record = Record(folder)
    counts: dict[object, object] = {}
    in_regrade = False
    for event in read_log(folder.log, _RUN_EVENTS) if folder.log.exists() else ():
        match event:
            # `regrade` writes a copy of the latest start, then the new scores, and then a new start.
            case RunStarted() if record.starts and event.at == record.starts[-1].at:
                in_regrade = True
            case RunStarted() if in_regrade:
                record.starts.append(event)
                record.regrade_starts.append(event)
                in_regrade = False
            case RunStarted():
                record.starts.append(event)
                record.stopped = None
            case events.ImageReady():
                record.images[event.task] = event.image
            case AttemptStarted():
                _check_identity(record, event)
                record.cut_short[event.trial, event.attempt] = event
            case AttemptEnded():
                _check_identity(record, event)
                record.cut_short.pop((event.trial, event.attempt), None)
                share_field_sets(event, event.tally)
                _share_counts(event.tally, counts)
                _share_counts(event, counts)
                record.ended[event.trial, event.attempt] = event
            case events.Reconciled():
                record.reconciled[event.hold] = event
            case events.Regraded() if (event.trial, event.attempt) in record.ended:
                record.regrades.setdefault((event.trial, event.attempt), []).append(event)
            case events.Overridden() if (event.trial, event.attempt) in record.ended:
                record.overrides.setdefault((event.trial, event.attempt), []).append(event)
            case events.RunStopped():
                record.stopped = event.reason
    return record


def find_trial_id(ids: Collection[str], name: str, path: Path) -> str:
    """Return the id of a trial in `path`, given that id or a prefix that matches no other."""
    matches = [name] if name in ids else [trial for trial in ids if trial.startswith(name)]
    if len(matches) != 1:
        problem = f"has {len(matches) or 'no'} trials whose id starts with '{name}'"
        raise ShaketableError(f"{path}: {problem}. {suggest('' if matches else name, matches or ids)}")
    return matches[0]


def read_audit(file: Path) -> list[AuditEvent]:
    """Read an audit's events, in the order in which they began. A half-written last line is skipped."""
    audit_events = []
    with open(file, "rb") as lines:
        if (header := lines.readline()) and header.strip() != b'{"version":%d}' % AUDIT_VERSION:
            raise ShaketableError(f"{file}: is damaged, or comes from a newer Shaketable.")
        for number, line in enumerate(lines, start=2):
            try:
                audit_events.append(_AUDIT_EVENT.validate_json(line))
            except ValidationError:
                if line.endswith(b"\n"):
                    raise ShaketableError(f"{file}, line {number}: is damaged.") from None
    return sorted(audit_events, key=lambda event: event.n)


def _with_cost(ended: AttemptEnded, reconciled: events.Reconciled) -> AttemptEnded:
    tally = ended.tally
    money = {
        "cost_usd": tally.cost_usd + reconciled.usd,
        "held_usd": max(0, round(tally.held_usd - reconciled.held_usd, 9)),
    }
    return ended.model_copy(update={"tally": tally.model_copy(update=money)})


def _share_counts(holder: events.Tally | AttemptEnded, seen: dict[object, object]) -> None:
    """Save memory by replacing each dict of counts or scores by an equal one that was seen earlier.

    In a long run, most of them are repeats.
    """
    fields = vars(holder)
    for name, value in fields.items():
        if type(value) is dict:
            fields[name] = seen.setdefault(tuple(value.items()), value)


def _check_identity(record: Record, event: AttemptStarted | AttemptEnded) -> None:
    """Reject an attempt that is not in the plan, or whose trial id is unsafe in a file name.

    The run folder may have come from someone else.
    """
    known = record.starts and event.task in record.plan.tasks and event.condition_id in record.plan.by_id
    if not known or "/" in event.trial or "\0" in event.trial:
        raise ShaketableError(f"{record.folder.log}: the trial {event.trial!r} is not in the run's plan.")
