"""One sitting of a run: work through the trials that are left, and record each attempt."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

from shaketable.budget.allowance import Allowance
from shaketable.budget.purse import Purse
from shaketable.core.errors import Ended, SandboxError, ShaketableError
from shaketable.core.events import (
    AttemptEnded,
    AttemptEvent,
    AttemptStarted,
    Emit,
    ImageReady,
    TranscriptStarted,
)
from shaketable.core.experiment import Experiment
from shaketable.core.outcome import Outcome
from shaketable.core.quiz import Quiz
from shaketable.core.secrets import redact
from shaketable.gateway.gateway import Gateway
from shaketable.record.flushing import Flusher
from shaketable.record.log import Log
from shaketable.record.reading import Record
from shaketable.record.writing import open_transcript
from shaketable.run.attempt import Attempt, Result
from shaketable.run.elsewhere import MOST_WORKERS_LOST, Berth, Cluster, LeftOpen
from shaketable.run.funding import Turnstile
from shaketable.run.interview import Interview, paid_so_far, replies_so_far
from shaketable.run.progress import Progress
from shaketable.run.resuming import Job, jobs_left, provider_hung
from shaketable.run.staging import Stage, Stagehand
from shaketable.run.team import Team

MOST_FAILURES_IN_A_ROW = 10
# How long to wait for the usage of calls that their agents have left. It tells slow from hung.
PATIENCE_SEC = 300
PATIENCE_WHEN_INTERRUPTED_SEC = 3


@dataclass
class Sitting:
    experiment: Experiment
    record: Record
    log: Log
    gateway: Gateway
    stagehand: Stagehand
    secrets: Sequence[str]
    progress: Progress
    purse: Purse | None = None
    cluster: Cluster | None = None
    _stop_reason: str | None = None
    _failures_in_a_row: int = 0
    _flusher: Flusher = field(default_factory=Flusher)
    _recorded_images: set[tuple[str, str]] = field(default_factory=set)

    @property
    def stop_reason(self) -> str | None:
        return (self.purse.halted if self.purse else None) or self._stop_reason

    async def work_through(self, at_once: int) -> None:
        """After a reason to stop, trials under way still finish: they have been paid for."""
        turnstile = Turnstile(jobs_left(self.record, self.experiment), self.experiment.plan, self.purse)

        async def worker() -> None:
            try:
                while not self.stop_reason and (job := await turnstile.next()) and not self.stop_reason:
                    async with AsyncExitStack() as held:
                        ended = await self._do(job, held)
                    lost = ended is not None and ended.outcome is Outcome.INTERRUPTED
                    if lost and job.workers_lost + 1 < MOST_WORKERS_LOST:
                        turnstile.again(job)
                    elif ended:
                        self._watch_for_an_outage(ended, new=job.attempt - job.workers_lost == 1)
            except (Ended, LeftOpen) as reason:
                self._stop(str(reason))

        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(at_once):
                    group.create_task(worker())
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    def _stop(self, reason: str) -> None:
        self._stop_reason = self._stop_reason or reason

    async def _stage(self, job: Job, held: AsyncExitStack) -> Stage | Quiz | Berth:
        if self.cluster:
            return await held.enter_async_context(self.cluster.berth(job.trial))
        return self.experiment.quizzes.get(job.trial.block.task) or await self.stagehand.stage(job.trial)

    async def _do(self, job: Job, held: AsyncExitStack) -> AttemptEnded | None:
        allowance = Allowance(self.purse, job.trial.id, job.attempt, job.earmark) if self.purse else None
        try:
            stage = await self._stage(job, held)
        except ShaketableError as error:
            self._stop(str(error))
            if allowance:
                await allowance.close(0)
            return None
        block = job.trial.block
        if not isinstance(stage, Quiz) and (block.task, stage.image.key) not in self._recorded_images:
            self._recorded_images.add((block.task, stage.image.key))
            self.log.append(ImageReady(task=block.task, image=stage.image))
        if job.cut_short and job.only_grading:
            earlier = list(self.record.transcript(job.trial.id, job.attempt))
            return await self._attempt(job, job.cut_short, stage, None, earlier)
        if job.cut_short:
            self.log.append(self.record.as_interrupted(job.cut_short))
        started = AttemptStarted(
            trial=job.trial.id,
            attempt=job.attempt,
            task=block.task,
            repeat=block.repeat,
            condition_id=job.trial.condition.id,
        )
        self.log.append(started)
        return await self._attempt(job, started, stage, allowance, [])

    async def _attempt(
        self,
        job: Job,
        started: AttemptStarted,
        stage: Stage | Quiz | Berth,
        allowance: Allowance | None,
        earlier: list[AttemptEvent],
    ) -> AttemptEnded:
        began = time.monotonic() - (earlier[-1].at - started.at if earlier else 0)
        trial, folder = job.trial, self.record.folder
        with open_transcript(folder, trial.id, job.attempt, self.secrets, earlier) as transcript:
            task_hash = self.experiment.plan.tasks[trial.block.task]
            transcript.emit(TranscriptStarted(task_hash=task_hash, block_seed=trial.block.seed))
            patience = PATIENCE_WHEN_INTERRUPTED_SEC
            try:
                result = await self._result(job, stage, transcript.emit, allowance, earlier)
                seconds, patience = time.monotonic() - began, PATIENCE_SEC
            finally:
                if allowance:
                    await allowance.close(patience)
            await self._flusher.sync(transcript.log)
        if result.outcome is Outcome.TIMEOUT and provider_hung(self.record.transcript(trial.id, job.attempt)):
            result = Result(Outcome.INFRASTRUCTURE_ERROR, "time ran out on a call that was never answered")
        ended = AttemptEnded(
            **started.model_dump(exclude={"type", "at"}),
            **vars(result) | {"detail": redact(result.detail, self.secrets)},
            seconds=seconds,
            tally=transcript.counter.tally(),
        )
        self.log.append(ended)
        await self._flusher.sync(self.log)
        self.progress.attempt_ended(ended)
        return ended

    async def _result(
        self,
        job: Job,
        stage: Stage | Quiz | Berth,
        emit: Emit,
        allowance: Allowance | None,
        earlier: list[AttemptEvent],
    ) -> Result:
        try:
            if isinstance(stage, Quiz):
                if allowance:
                    allowance.deduct(paid_so_far(self.record, job.trial.id, job.attempt))
                interview = Interview(self.experiment.plan, job.trial, stage, self.gateway, allowance, emit)
                return await interview.play(replies_so_far(self.record, job.trial.id, job.attempt))
            if isinstance(stage, Berth):
                return await stage.play(job.attempt, self.gateway, allowance, emit, earlier)
            attempt = Attempt(job.trial, job.attempt, stage, self.record.folder, emit)
            if earlier:
                return await attempt.finish_grading(earlier)
            team = Team(self.experiment.plan, attempt.trial, self.gateway, allowance, attempt.emit)
            return await attempt.play(team)
        except SandboxError as error:
            return Result(Outcome.INFRASTRUCTURE_ERROR, str(error))
        except Ended as ending:
            if ending.stops_run:
                self._stop(str(ending))
            return Result(ending.outcome, str(ending))

    def _watch_for_an_outage(self, ended: AttemptEnded, *, new: bool) -> None:
        # Only first attempts count, or trials that always fail would bar a resumed run from the rest.
        self._failures_in_a_row = 0 if ended.outcome.final else self._failures_in_a_row + new
        if self._failures_in_a_row >= MOST_FAILURES_IN_A_ROW:
            self._stop(
                f"{self._failures_in_a_row} trials in a row could not be run. The last: {ended.detail}"
            )
