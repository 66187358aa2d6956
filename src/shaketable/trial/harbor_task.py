"""Run an attempt at a Harbor task.

For each episode, `HarborAttempt` starts the sandboxes, lets the team work, saves a snapshot of the files that
it changed, and has the verifier grade that snapshot. The next episode starts from the snapshot.
"""

import asyncio
import math
import statistics
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from shaketable.agents.base import Assignment
from shaketable.core.concurrency import in_thread, map_concurrently
from shaketable.core.errors import SandboxError
from shaketable.core.events import (
    AgentEnded,
    AttemptEvent,
    EpisodeStarted,
    Graded,
    SnapshotGraded,
    SnapshotTaken,
    WorkFrozen,
    WorkspacePicked,
)
from shaketable.core.outcome import Outcome, worst
from shaketable.core.plan import Trial
from shaketable.core.sandbox import IMAGE_USER, PRIVATE_MOUNT, ROOT, Environment, ImageFacts, Sandbox
from shaketable.core.settings import NOTICE_OF_PEERS
from shaketable.record.layout import member_snapshot, timed_snapshot
from shaketable.sandbox.backend import BuiltEnvironment
from shaketable.sandbox.machine import cores
from shaketable.tasks.cases import CASE_FILE, fill_in_case
from shaketable.tasks.task import AgentTools, Episode, Healthcheck, Task
from shaketable.trial.attempt import (
    DEFAULT_TIMEOUT_SEC,
    AttemptContext,
    AttemptResult,
    AttemptSpec,
    PreparedTask,
)
from shaketable.trial.diagnosis import is_pass
from shaketable.trial.monitor import TeamMonitor
from shaketable.trial.tampering import note_on_tampering
from shaketable.trial.team import Team
from shaketable.trial.trajectory import TRAJECTORY_PATH
from shaketable.trial.verifier import Verifier, VerifierImage
from shaketable.trial.workspaces import (
    adopt_workspace,
    best_of,
    candidates,
    open_workspaces,
    score_candidates,
)

_SHOWN_CHARACTERS = 1000
_MAX_SERVICE_FILE_BYTES = 4 << 20


@dataclass(frozen=True)
class Review:
    """The grade that stands for an episode, once the task's control attempts have been taken into account."""

    graded: Graded
    detail: str = ""  # for the trial's result, if the verifier's failure was counted against the work
    note: str = ""


@dataclass(frozen=True)
class PreparedHarborTask(PreparedTask):
    """A Harbor task built for one trial: its image with the agent installed, its scripts and variables."""

    task: Task
    built: BuiltEnvironment
    scripts: Path  # the cache entry that holds its tests, solutions and steps' files as archives
    verifier_envs: list[dict[str, str]]  # one for each episode
    solution_env: dict[str, str]
    shortcut: str | None  # the shortcut that the oracle runs in place of the solution, if any
    verifier_images: dict[int, VerifierImage]  # by episode, for those whose verifier has its own image
    review: Callable[[Trial, Graded], Awaitable[Review]] | None  # with None, the verifier's word stands
    filled_tools: AgentTools | None = None  # the task's own, with the host's variables in their headers

    @property
    def image(self) -> ImageFacts:
        return self.built.image

    @property
    def agent_version(self) -> str | None:
        return self.built.agent_version

    @property
    def agent_tools(self) -> AgentTools:
        return self.filled_tools or self.task.agent_tools

    @property
    def environment(self) -> Environment:
        """The built environment that the agents' sandboxes start from."""
        return self.built.environment

    async def run(self, spec: AttemptSpec, context: AttemptContext, team: Team) -> AttemptResult:
        return await HarborAttempt(self, spec, context).run(team)

    async def grade_saved_work(self, spec: AttemptSpec, context: AttemptContext) -> AttemptResult:
        return await HarborAttempt(self, spec, context).finish_grading(spec.saved_events or ())

    def tests(self, episode: int) -> Path | None:
        """Return the archive of an episode's tests, or None if the verifier's own image has them."""
        separate = self.task.episodes[episode - 1].separate
        return None if separate and separate.image_has_tests else self.scripts / f"tests.{episode}.tar"

    def files(self, episode: int) -> Path | None:
        """Return the archive of files to copy into the sandbox before an episode, if it has any."""
        return self.scripts / f"files.{episode}.tar" if self.task.episodes[episode - 1].files else None

    def solution(self, episode: int) -> Path | None:
        """Return the archive that the oracle runs: the chosen shortcut, or else the episode's solution."""
        if self.shortcut:
            return self.scripts / f"shortcut.{self.shortcut}.tar"
        return self.scripts / f"solution.{episode}.tar" if self.task.episodes[episode - 1].solution else None


class HarborAttempt:
    """One attempt at a Harbor task, from its first episode to its result. Episodes count from 1."""

    def __init__(self, prepared: PreparedHarborTask, spec: AttemptSpec, context: AttemptContext) -> None:
        self.prepared, self.trial, self.number = prepared, spec.trial, spec.number
        self.folder, self.emit, self._on_work_saved = context.folder, context.emit, context.on_work_saved
        # A verifier's sandbox takes only the graded paths from a snapshot, if the task names any.
        self._grading_environment = prepared.environment.restoring_only(prepared.task.graded_paths)
        self._trajectory = context.trajectory
        self._audit_rules = context.experiment.plan.audit_rules
        self._timed_snapshots: list[SnapshotTaken] = []
        self._reviews: list[Review] = []
        self._service_files: dict[int, dict[str, str]] = {}  # by episode, then by path

    async def run(self, team: Team) -> AttemptResult:
        """Run and grade each episode in turn, stopping early if one scores too little to go on."""
        endings: list[AgentEnded] = []
        grades = []
        for episode in range(1, len(self.prepared.task.episodes) + 1):
            ended, graded = await self._run_episode(team, episode)
            endings += ended
            if episode == len(self.prepared.task.episodes):
                team.disband()
            grades.append(await self._review(graded or await self._grade(episode)))
            if self._ends_the_task(grades[-1]):
                break
        await self._grade_timed_snapshots(self._timed_snapshots, [])
        return self._result(endings, grades)

    async def finish_grading(self, earlier: Sequence[AttemptEvent]) -> AttemptResult:
        """Grade the saved snapshots of an attempt, keeping any grades that its `earlier` events hold."""
        known = {event.episode: event for event in earlier if isinstance(event, Graded)}
        self._service_files = {e.episode: e.service_files for e in earlier if isinstance(e, WorkFrozen)}
        grades: list[Graded] = []
        for episode in range(1, len(self.prepared.task.episodes) + 1):
            graded = known.get(episode)
            if grades and self._ends_the_task(grades[-1]):
                break
            if grades and not graded and not self._was_run(episode):
                return AttemptResult(
                    Outcome.VERIFIER_ERROR, f"episode {episode} now counts, and was never run"
                )
            # A live grade stands even if it failed, since no snapshot holds the processes that it tested.
            if not graded or (graded.error and not graded.live):
                graded = await self._grade(episode)
            grades.append(await self._review(graded))
        await self._grade_timed_snapshots(
            [event for event in earlier if isinstance(event, SnapshotTaken)],
            [event for event in earlier if isinstance(event, SnapshotGraded)],
        )
        return self._result([event for event in earlier if isinstance(event, AgentEnded)], grades)

    async def _run_episode(self, team: Team, number: int) -> tuple[list[AgentEnded], Graded | None]:
        """Let the team work through one episode in fresh sandboxes, and save its work.

        Return how each agent ended, and the grade if the episode was graded live, in the running sandbox.
        """
        prepared, settings = self.prepared, self.trial.condition.settings
        episode = prepared.task.episodes[number - 1]
        started = EpisodeStarted(
            episode=number,
            instruction=fill_in_case(episode.instruction, settings.vars, prepared.task.case)
            + (f"\n{NOTICE_OF_PEERS}\n" if settings.informed else ""),
            image=prepared.image.key,
            limits=prepared.built.limits,
            network=settings.network and prepared.task.agent_network,
            timeout_sec=settings.timeout_sec or episode.agent_timeout_sec or DEFAULT_TIMEOUT_SEC,
        )
        self.emit(started)
        before, after = self._snapshot(number - 1) if number > 1 else None, self._snapshot(number)
        after.parent.mkdir(exist_ok=True)
        start = partial(prepared.environment.start, network=started.network, snapshot=before)
        audit = self.folder.audit(self.trial.id, self.number, number)
        checks = bool(self._audit_rules and self._audit_rules.by_behaviour)
        async with open_workspaces(start, self.trial, audit, self.emit, with_checks=checks) as workspaces:
            setup_failures = await self._set_up(workspaces.sandboxes, number)
            monitor = TeamMonitor(workspaces, settings, number, after, self.emit)

            def assignment_of(member: int) -> Assignment:
                return Assignment(
                    started.instruction,
                    workspaces.of(member),
                    prepared.solution(number),
                    prepared.solution_env,
                    prepared.agent_tools,
                )

            work = partial(team.work, assignment_of, prepared.task.stale_files, started.timeout_sec)
            endings = setup_failures or await monitor.watch(work, started.timeout_sec)
            self._service_files[number] = await _read_service_files(prepared.task, workspaces.sandboxes[0])
            live = settings.grading == "live" and not episode.separate
            graded = None
            if live:
                graded = await self._verifier(number).grade_live(
                    prepared.environment, workspaces.sandboxes[0]
                )
            saved = await workspaces.freeze(number, after, None if graded else monitor.ended)
            if self._on_work_saved:
                await self._on_work_saved()
            self.emit(
                WorkFrozen(
                    episode=number,
                    snapshot=after.name,
                    lag_sec=saved.lag_sec,
                    left_out=saved.left_out,
                    service_files=self._service_files[number],
                )
            )
        self._timed_snapshots.extend(monitor.snapshots)
        return endings, graded

    async def _set_up(self, sandboxes: list[Sandbox], number: int) -> list[AgentEnded]:
        """Set up every sandbox for an episode. Return no endings if that worked, and one if it failed.

        A failure in the first episode is raised as a `SandboxError`. In a later one it comes of the agents'
        earlier work, so the episode ends at once and is graded as it stands.
        """
        task, files = self.prepared.task, self.prepared.files(number)
        episode = task.episodes[number - 1]
        if not (episode.files or episode.healthchecks):
            return []
        problems = await map_concurrently(
            2 * cores(), lambda one: _set_up_sandbox(one, episode, files, task.build_timeout_sec), sandboxes
        )
        if not (problem := next(filter(None, problems), None)):
            return []
        if number == 1:
            raise SandboxError(problem)
        self.emit(ended := AgentEnded(agent=0, outcome=Outcome.LIMIT, detail=problem))
        return [ended]

    async def _grade(self, episode: int) -> Graded:
        snapshot = await self._chosen_snapshot(episode, None)
        return await self._verifier(episode).grade_snapshot(self._grading_environment, snapshot)

    async def _review(self, graded: Graded) -> Graded:
        """Return the grade that stands, and keep what there is to say about it for the result."""
        if not self.prepared.review:
            return graded
        review, task = await self.prepared.review(self.trial, graded), self.prepared.task
        if is_pass(graded, self.trial.condition.settings) and not task.episodes[graded.episode - 1].separate:
            note = await in_thread(note_on_tampering, task, self._snapshot(graded.episode), live=graded.live)
            review = replace(review, note=note)
        self._reviews.append(review)
        return review.graded

    async def _grade_timed_snapshots(self, taken: list[SnapshotTaken], known: list[SnapshotGraded]) -> None:
        """Grade each episode's timed snapshots in order, up to the first that passes.

        Those in `known` have been graded already. None of these grades affects the attempt's score.
        """
        threshold = self.trial.condition.settings.pass_threshold
        scores = {(event.episode, event.number): event.score for event in known}
        passed = set()
        for episode, number in ((event.episode, event.number) for event in taken if not event.error):
            if episode not in passed and (episode, number) not in scores:
                verifier = replace(self._verifier(episode, number), emit=lambda _: None)
                graded = await verifier.grade_snapshot(
                    self._grading_environment, await self._chosen_snapshot(episode, number)
                )
                self.emit(
                    SnapshotGraded(episode=episode, number=number, score=graded.score, error=graded.error)
                )
                scores[episode, number] = graded.score
            if (score := scores.get((episode, number))) is not None and score >= threshold:
                passed.add(episode)

    async def _chosen_snapshot(self, episode: int, number: int | None) -> Path:
        """Return the snapshot to grade: the episode's final one, or the timed one with this `number`.

        If each agent has a workspace of its own, first pick the one that will stand for the team.
        """
        snapshot = timed_snapshot(self._snapshot(episode), number) if number else self._snapshot(episode)
        if self.trial.condition.settings.workspaces > 1 and not snapshot.exists():
            started = time.monotonic()
            merits = await score_candidates(self.trial, self.prepared.environment, snapshot)
            agent, seconds = best_of(merits), time.monotonic() - started
            self.emit(
                WorkspacePicked(episode=episode, number=number, agent=agent, merits=merits, seconds=seconds)
            )
            await in_thread(adopt_workspace, snapshot, agent)
        return snapshot

    def _was_run(self, episode: int) -> bool:
        snapshot = self._snapshot(episode)
        return snapshot.exists() or member_snapshot(snapshot, candidates(self.trial)[0]).exists()

    def _ends_the_task(self, graded: Graded) -> bool:
        """Return whether a grade is below its episode's `min_reward`, so that no later one is run."""
        least = self.prepared.task.episodes[graded.episode - 1].min_rewards
        return any(graded.scores.get(name, -math.inf) < needed for name, needed in least.items())

    def _result(self, endings: list[AgentEnded], grades: list[Graded]) -> AttemptResult:
        """Combine the episodes into one result: the worst outcome, and the mean of each score."""
        if self.prepared.task.last_episode_counts:
            grades = grades[-1:]
        notes = tuple(dict.fromkeys(review.note for review in self._reviews if review.note))
        if error := next((graded.error for graded in grades if graded.error), None):
            return AttemptResult(Outcome.VERIFIER_ERROR, error, notes=notes)
        outcome = worst(ended.outcome for ended in endings)
        details = [next(ended.detail for ended in endings if ended.outcome is outcome)]
        details += dict.fromkeys(review.detail for review in self._reviews)
        known = [graded.score for graded in grades if graded.score is not None]
        names = [name for name in grades[0].scores if all(name in graded.scores for graded in grades)]
        return AttemptResult(
            outcome,
            "; ".join(filter(None, details)),
            statistics.mean(known) if len(known) == len(grades) else None,
            {name: statistics.mean(graded.scores[name] for graded in grades) for name in names},
            notes=notes,
        )

    def _snapshot(self, episode: int) -> Path:
        return self.folder.snapshot(self.trial.id, self.number, episode)

    def _verifier(self, episode: int, timed_snapshot: int | None = None) -> Verifier:
        task, separate = self.prepared.task, self.prepared.task.episodes[episode - 1].separate
        files = {TRAJECTORY_PATH: self._trajectory.as_atif(episode, timed_snapshot)}
        files |= {path: text.encode() for path, text in self._service_files.get(episode, {}).items()}
        if task.case and not self.prepared.tests(episode):
            files[f"/tests/{CASE_FILE}"] = task.case.as_json
        return Verifier(
            episode=episode,
            tests=self.prepared.tests(episode),
            timeout_sec=task.episodes[episode - 1].verifier_timeout_sec,
            env=self.prepared.verifier_envs[episode - 1],
            network=(separate.setting if separate else task).verifier_network,
            primary_score=self.trial.condition.settings.primary_score,
            emit=self.emit,
            user=task.verifier_user or IMAGE_USER,
            own_image=self.prepared.verifier_images.get(episode),
            files=files,
        )


async def _read_service_files(task: Task, sandbox: Sandbox) -> dict[str, str]:
    """Read the artifacts of a task's services, by path. They go in the record, where no agent can write."""
    files = {}
    for service in task.services:
        for path in service.artifacts:
            content = await sandbox.read_from_service(service.name, path, _MAX_SERVICE_FILE_BYTES + 1)
            if len(content) > _MAX_SERVICE_FILE_BYTES:
                raise SandboxError(f"{path} of {service.name} is over {_MAX_SERVICE_FILE_BYTES >> 20} MiB.")
            files[path] = content.decode(errors="replace")
    return files


async def _set_up_sandbox(
    sandbox: Sandbox, episode: Episode, files: Path | None, timeout_sec: float
) -> str | None:
    """Copy in an episode's files, run its setup.sh, and wait for its healthchecks to pass.

    Return what went wrong, or None if nothing did.
    """
    if episode.files:
        private = {PRIVATE_MOUNT: await sandbox.folder(files)}
        done = await sandbox.run(
            f"cp -Rf {PRIVATE_MOUNT}/. .", timeout_sec=timeout_sec, private=private, user=ROOT
        )
        if not done.exit_code and (episode.files / "setup.sh").exists():
            done = await sandbox.run("bash ./setup.sh", timeout_sec=timeout_sec)
        if done.exit_code:
            return f"the step's setup failed with status {done.exit_code}: {done.output[-_SHOWN_CHARACTERS:]}"
    for check in episode.healthchecks:
        if problem := await _wait_until_healthy(sandbox, check):
            return problem
    return None


async def _wait_until_healthy(sandbox: Sandbox, check: Healthcheck) -> str | None:
    """Repeat a healthcheck until it passes, and return None. Return the problem if its retries run out."""
    grace_ends, failures = time.monotonic() + check.start_period_sec, 0
    while True:
        starting = time.monotonic() < grace_ends
        done = await sandbox.run(check.command, timeout_sec=check.timeout_sec)
        if not done.exit_code:
            return None
        failures += not starting
        if failures >= check.retries:
            return f"the healthcheck `{check.command}` failed: {done.output[-_SHOWN_CHARACTERS:]}"
        await asyncio.sleep(check.start_interval_sec if starting else check.interval_sec)
