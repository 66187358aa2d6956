"""One sitting of a run: work through the trials that are left, and record each attempt."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field

from shaketable.core.errors import Ended, SandboxError, ShaketableError
from shaketable.core.events import AttemptEnded, AttemptEvent, AttemptStarted, ImageReady, TranscriptStarted
from shaketable.core.experiment import Experiment
from shaketable.core.outcome import Outcome
from shaketable.core.plan import Trial
from shaketable.core.secrets import redact
from shaketable.gateway.gateway import Gateway
from shaketable.record.log import Log
from shaketable.record.reading import Record
from shaketable.record.writing import open_transcript
from shaketable.run.attempt import Attempt, Result, work_is_saved
from shaketable.run.progress import Progress
from shaketable.run.resuming import Job
from shaketable.run.staging import Stage, Stagehand
from shaketable.run.team import Team
from shaketable.support.threads import in_thread

MOST_FAILURES_IN_A_ROW = 10


@dataclass
class Sitting:
    experiment: Experiment
    record: Record
    log: Log
    gateway: Gateway
    stagehand: Stagehand
    secrets: Sequence[str]
    progress: Progress
    stop_reason: str | None = None
    _failures_in_a_row: int = 0
    _recorded_images: set[str] = field(default_factory=set)

    async def work_through(self, jobs: Iterator[Job], at_once: int) -> None:
        """After a reason to stop, trials under way still finish: they have been paid for."""

        async def worker() -> None:
            while self.stop_reason is None and (job := next(jobs, None)):
                await self._do(job)

        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(at_once):
                    group.create_task(worker())
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    async def _do(self, job: Job) -> None:
        try:
            stage = await self.stagehand.stage(job.trial)
        except ShaketableError as error:
            self.stop_reason = self.stop_reason or str(error)
            return
        if stage.image.key not in self._recorded_images:
            self._recorded_images.add(stage.image.key)
            self.log.append(ImageReady(task=stage.task.name, image=stage.image))
        if job.cut_short:
            earlier = list(self.record.transcript(job.trial.id, job.cut_short.attempt))
            if work_is_saved(earlier, len(stage.task.episodes)):
                await self._attempt(job.trial, job.cut_short, stage, earlier)
                return
            self.log.append(self.record.as_interrupted(job.cut_short))
        block = job.trial.block
        started = AttemptStarted(
            trial=job.trial.id,
            attempt=job.attempt,
            task=block.task,
            repeat=block.repeat,
            condition_id=job.trial.condition.id,
        )
        self.log.append(started)
        await self._attempt(job.trial, started, stage, [])

    async def _attempt(
        self, trial: Trial, started: AttemptStarted, stage: Stage, earlier: list[AttemptEvent]
    ) -> None:
        began = time.monotonic() - (earlier[-1].at - started.at if earlier else 0)
        folder = self.record.folder
        with open_transcript(folder, trial.id, started.attempt, self.secrets, earlier) as transcript:
            transcript.emit(TranscriptStarted(task_hash=stage.task.hash, block_seed=trial.block.seed))
            attempt = Attempt(trial, started.attempt, stage, folder, transcript.emit)
            try:
                if earlier:
                    result = await attempt.finish_grading(earlier)
                else:
                    result = await attempt.play(
                        Team(self.experiment.plan, trial, self.gateway, transcript.emit)
                    )
            except SandboxError as error:
                result = Result(Outcome.INFRASTRUCTURE_ERROR, str(error))
            except Ended as ending:
                result = Result(ending.outcome, str(ending))
                self.stop_reason = self.stop_reason or (str(ending) if ending.stops_run else None)
            await in_thread(transcript.log.sync)
        ended = AttemptEnded(
            **started.model_dump(exclude={"type", "at"}),
            **asdict(result) | {"detail": redact(result.detail, self.secrets)},
            seconds=time.monotonic() - began,
            tally=transcript.counter.tally(),
        )
        self.log.append(ended)
        await in_thread(self.log.sync)
        self.progress.attempt_ended(ended)
        self._watch_for_an_outage(ended)

    def _watch_for_an_outage(self, ended: AttemptEnded) -> None:
        # Only first attempts count, or trials that always fail would bar a resumed run from the rest.
        self._failures_in_a_row = 0 if ended.outcome.final else self._failures_in_a_row + (ended.attempt == 1)
        if self._failures_in_a_row >= MOST_FAILURES_IN_A_ROW:
            reason = f"{self._failures_in_a_row} trials in a row could not be run. The last: {ended.detail}"
            self.stop_reason = self.stop_reason or reason
