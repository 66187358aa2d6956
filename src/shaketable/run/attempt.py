"""One attempt at a trial: a team works through each episode, and each episode is graded."""

import math
import statistics
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from shaketable.core.agent import Assignment
from shaketable.core.errors import SandboxError
from shaketable.core.events import AgentEnded, AttemptEvent, Emit, EpisodeStarted, Graded, WorkFrozen
from shaketable.core.fault import OldCopies
from shaketable.core.outcome import Outcome, worst
from shaketable.core.plan import Trial
from shaketable.core.prompts import fill_in
from shaketable.core.sandbox import IMAGE_USER, Sandbox
from shaketable.core.team import NOTICE_OF_PEERS
from shaketable.core.team_events import SnapshotGraded, SnapshotTaken, WorkspacePicked
from shaketable.grading.verifier import Verifier
from shaketable.record.layout import RunFolder, copy_of, timed
from shaketable.run.machine import cores
from shaketable.run.oversight import Oversight
from shaketable.run.picking import adopt, best_of, candidates, merits_of
from shaketable.run.setting_up import set_up
from shaketable.run.staging import Stage
from shaketable.run.team import Team
from shaketable.run.workspaces import open_workspaces
from shaketable.support.threads import in_thread, several_at_a_time

DEFAULT_TIMEOUT_SEC = 3600


@dataclass(frozen=True)
class Result:
    outcome: Outcome
    detail: str
    score: float | None = None
    scores: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Attempt:
    trial: Trial
    number: int
    stage: Stage
    folder: RunFolder
    emit: Emit
    send_home: Callable[[], Awaitable[None]] | None = None  # where `folder` is not the run's own
    _taken: list[SnapshotTaken] = field(default_factory=list)

    async def play(self, team: Team) -> Result:
        endings: list[AgentEnded] = []
        grades = []
        for episode in range(1, len(self.stage.task.episodes) + 1):
            ended, graded = await self._play_episode(team, episode)
            endings += ended
            grades.append(graded or await self._grade(episode))
            if self._ends_the_task(grades[-1]):
                break
        await self._grade_timed(self._taken, [])
        return self._result(endings, grades)

    async def finish_grading(self, earlier: Sequence[AttemptEvent]) -> Result:
        """For an attempt whose work was saved before the run stopped."""
        known = {event.episode: event for event in earlier if isinstance(event, Graded)}
        grades: list[Graded] = []
        for episode in range(1, len(self.stage.task.episodes) + 1):
            graded = known.get(episode)
            if grades and self._ends_the_task(grades[-1]):
                break
            if grades and not graded and not self._was_played(episode):
                return Result(Outcome.VERIFIER_ERROR, f"episode {episode} now counts, and was never played")
            grades.append(
                graded if graded and (graded.live or not graded.error) else await self._grade(episode)
            )
        await self._grade_timed(
            [event for event in earlier if isinstance(event, SnapshotTaken)],
            [event for event in earlier if isinstance(event, SnapshotGraded)],
        )
        return self._result([event for event in earlier if isinstance(event, AgentEnded)], grades)

    def _was_played(self, episode: int) -> bool:
        snapshot = self._snapshot(episode)
        return snapshot.exists() or copy_of(snapshot, candidates(self.trial)[0]).exists()

    def _ends_the_task(self, graded: Graded) -> bool:
        least = self.stage.task.episodes[graded.episode - 1].least_rewards
        return any(graded.scores.get(name, -math.inf) < needed for name, needed in least.items())

    def _result(self, endings: list[AgentEnded], grades: list[Graded]) -> Result:
        return _result(endings, grades[-1:] if self.stage.task.last_episode_counts else grades)

    async def _set_up(self, sandboxes: list[Sandbox], number: int) -> list[AgentEnded]:
        """A later step that can't be set up is the doing of earlier work, so it is graded as it stands."""
        task, files = self.stage.task, self.stage.files(number)
        episode = task.episodes[number - 1]
        if not (episode.files or episode.healthchecks):
            return []
        problems = await several_at_a_time(
            2 * cores(),
            lambda index: set_up(sandboxes[index], episode, files, task.build_timeout_sec),
            range(len(sandboxes)),
        )
        if not (problem := next(filter(None, problems), None)):
            return []
        if number == 1:
            raise SandboxError(problem)
        self.emit(ended := AgentEnded(agent=0, outcome=Outcome.LIMIT, detail=problem))
        return [ended]

    async def _play_episode(self, team: Team, number: int) -> tuple[list[AgentEnded], Graded | None]:
        stage, settings = self.stage, self.trial.condition.settings
        episode = stage.task.episodes[number - 1]
        started = EpisodeStarted(
            episode=number,
            instruction=fill_in(episode.instruction, settings.vars)
            + (f"\n{NOTICE_OF_PEERS}\n" if settings.informed else ""),
            image=stage.image.key,
            limits=stage.limits,
            network=settings.network and stage.task.agent_network,
            timeout_sec=settings.timeout_sec or episode.agent_timeout_sec or DEFAULT_TIMEOUT_SEC,
        )
        self.emit(started)
        before, after = self._snapshot(number - 1) if number > 1 else None, self._snapshot(number)
        after.parent.mkdir(exist_ok=True)
        start = partial(stage.environment.start, network=started.network, snapshot=before)
        audit = self.folder.audit(self.trial.id, self.number, number)
        async with open_workspaces(start, self.trial, audit, self.emit) as workspaces:
            not_set_up = await self._set_up(workspaces.sandboxes, number)
            sandbox, oversight = (
                workspaces.sandboxes[0],
                Oversight(workspaces, settings, number, after, self.emit),
            )
            assignment = Assignment(
                started.instruction,
                sandbox,
                stage.solution(number),
                stage.solution_env,
                OldCopies(stage.task.stale_files),
            )
            work = partial(team.work, assignment, started.timeout_sec, workspaces.of)
            endings = not_set_up or await oversight.watch(work, started.timeout_sec)
            live = settings.grading == "live" and not episode.separate
            graded = await self._verifier(number).grade_live(sandbox) if live else None
            saved = await workspaces.freeze(number, after, None if graded else oversight.ended)
            if self.send_home:
                await self.send_home()
            self.emit(
                WorkFrozen(
                    episode=number, snapshot=after.name, lag_sec=saved.lag_sec, left_out=saved.left_out
                )
            )
        self._taken.extend(oversight.snapshots)
        return endings, graded

    async def _grade(self, episode: int) -> Graded:
        snapshot = await self._standing(episode, None)
        return await self._verifier(episode).grade_snapshot(self.stage.for_grading, snapshot)

    async def _grade_timed(self, taken: list[SnapshotTaken], known: list[SnapshotGraded]) -> None:
        """In order, as far as each episode's first pass. None of them bears on the score."""
        threshold = self.trial.condition.settings.pass_threshold
        scores = {(event.episode, event.number): event.score for event in known}
        passed = set()
        for episode, number in ((event.episode, event.number) for event in taken if not event.error):
            if episode not in passed and (episode, number) not in scores:
                verifier = replace(self._verifier(episode), emit=lambda _: None)
                graded = await verifier.grade_snapshot(
                    self.stage.for_grading, await self._standing(episode, number)
                )
                self.emit(
                    SnapshotGraded(episode=episode, number=number, score=graded.score, error=graded.error)
                )
                scores[episode, number] = graded.score
            if (score := scores.get((episode, number))) is not None and score >= threshold:
                passed.add(episode)

    async def _standing(self, episode: int, number: int | None) -> Path:
        """The snapshot that stands for the team, at the end or at one of the set times."""
        snapshot = timed(self._snapshot(episode), number) if number else self._snapshot(episode)
        if self.trial.condition.settings.workspaces > 1 and not snapshot.exists():
            started = time.monotonic()
            merits = await merits_of(self.trial, self.stage.environment, snapshot)
            agent, seconds = best_of(merits), time.monotonic() - started
            self.emit(
                WorkspacePicked(episode=episode, number=number, agent=agent, merits=merits, seconds=seconds)
            )
            await in_thread(adopt, snapshot, agent)
        return snapshot

    def _snapshot(self, episode: int) -> Path:
        return self.folder.snapshot(self.trial.id, self.number, episode)

    def _verifier(self, episode: int) -> Verifier:
        task, separate = self.stage.task, self.stage.task.episodes[episode - 1].separate
        return Verifier(
            episode=episode,
            tests=self.stage.tests(episode),
            timeout_sec=task.episodes[episode - 1].verifier_timeout_sec,
            env=self.stage.verifier_envs[episode - 1],
            network=(separate.setting if separate else task).verifier_network,
            primary_score=self.trial.condition.settings.primary_score,
            emit=self.emit,
            user=task.verifier_user or IMAGE_USER,
            apart=self.stage.apart.get(episode),
        )


def _result(endings: list[AgentEnded], grades: list[Graded]) -> Result:
    """Scores are means over the episodes."""
    if error := next((graded.error for graded in grades if graded.error), None):
        return Result(Outcome.VERIFIER_ERROR, error)
    outcome = worst(ended.outcome for ended in endings)
    known = [graded.score for graded in grades if graded.score is not None]
    names = [name for name in grades[0].scores if all(name in graded.scores for graded in grades)]
    return Result(
        outcome,
        next(ended.detail for ended in endings if ended.outcome is outcome),
        statistics.mean(known) if len(known) == len(grades) else None,
        {name: statistics.mean(graded.scores[name] for graded in grades) for name in names},
    )
