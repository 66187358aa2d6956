"""The sandboxes that a team works in for one episode: one for all its agents, or one for each.

Where each agent has its own, only one of them is graded. The functions at the end pick it.
"""

import asyncio
import math
import shutil
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

from shaketable.core import running_time
from shaketable.core.concurrency import map_concurrently
from shaketable.core.errors import AuditUnavailable
from shaketable.core.events import AuditClosed, Emit, Waited
from shaketable.core.hashing import uniform
from shaketable.core.plan import Trial
from shaketable.core.sandbox import Environment, Sandbox, Snapshot
from shaketable.core.settings import Pick
from shaketable.gateway.request import MIN_RECORDED_WAIT_SEC
from shaketable.record.layout import member_snapshot
from shaketable.sandbox.audit.process import SeccompAudit, open_audit
from shaketable.sandbox.machine import cores

Result = TypeVar("Result")
StartSandbox = Callable[[], AbstractAsyncContextManager[Sandbox]]


class Workspaces:
    """The running sandboxes of one episode, which are stopped and saved together."""

    def __init__(self, sandboxes: list[Sandbox], trial: Trial, emit: Emit) -> None:
        self.sandboxes = sandboxes
        self.audit: SeccompAudit | None = None
        self.audit_unavailable: str | None = None  # why there is no audit, if one was asked for
        self._trial = trial
        self._emit = emit
        self._stopping: asyncio.Task[float] | None = None

    @property
    def stopped(self) -> bool:
        return self._stopping is not None

    def of(self, agent: int) -> Sandbox:
        """Return the sandbox that an agent works in."""
        if not self._trial.condition.settings.monitored:
            return self.sandboxes[0]
        return self.sandboxes[agent % len(self.sandboxes)].view_for(
            agent, partial(self._record_shell_wait, agent)
        )

    async def stop(self, due: float) -> float:
        """Stop every sandbox, and return how long after `due` the last process was gone.

        `due` is a reading of `running_time.now`. Only the first call stops anything, and later calls
        return its result.
        """

        async def stop_all() -> float:
            await asyncio.gather(
                *(sandbox.stop() for sandbox in self.sandboxes[1:]), self.sandboxes[0].stop()
            )
            return max(0, running_time.now() - due)

        self._stopping = self._stopping or asyncio.create_task(stop_all())
        return await asyncio.shield(self._stopping)

    async def freeze(self, episode: int, archive: Path, due: float | None) -> Snapshot:
        """Stop the sandboxes, close the audit, and save the episode's final snapshot.

        `due` is when the work should have stopped, by `running_time.now`. None means now.
        """
        if not self._trial.condition.settings.monitored:
            return await self.sandboxes[0].freeze(archive)
        lag = await self.stop(due or running_time.now())
        if self._trial.condition.settings.audit:
            counts = await self.audit.close() if self.audit else None
            self._emit(AuditClosed(episode=episode, counts=counts, unavailable=self.audit_unavailable))
        saved = await self._save(archive, lambda sandbox, file: sandbox.freeze(file))
        return Snapshot(lag, sorted({name for one in saved for name in one.left_out})[:100])

    async def snapshot_running(self, archive: Path) -> float:
        """Save a snapshot while the work goes on. Return the longest that a sandbox was paused for it."""

        async def timed_snapshot(sandbox: Sandbox, file: Path) -> float:
            started = time.monotonic()
            await sandbox.snapshot_running(file)
            return time.monotonic() - started

        return max(await self._save(archive, timed_snapshot))

    async def close(self) -> None:
        """Wait for a stop that is under way to finish."""
        if self._stopping:
            await self._stopping

    async def _save(self, archive: Path, save: Callable[[Sandbox, Path], Awaitable[Result]]) -> list[Result]:
        """Call `save` on the only sandbox or, if there are several, on each candidate's with its own file."""
        if len(self.sandboxes) == 1:
            return [await save(self.sandboxes[0], archive)]
        return await map_concurrently(
            cores(),
            lambda agent: save(self.sandboxes[agent], member_snapshot(archive, agent)),
            candidates(self._trial),
        )

    def _record_shell_wait(self, agent: int, seconds: float) -> None:
        if seconds >= MIN_RECORDED_WAIT_SEC:
            self._emit(Waited(agent=agent, on="shell", seconds=seconds))


@asynccontextmanager
async def open_workspaces(
    start: StartSandbox, trial: Trial, audit_file: Path, emit: Emit, *, with_checks: bool = False
) -> AsyncIterator[Workspaces]:
    """Start an episode's sandboxes, and the audit if it is asked for, before any agent is launched."""
    settings = trial.condition.settings
    async with AsyncExitStack() as stack:
        sandboxes = await map_concurrently(
            2 * cores(), lambda _: stack.enter_async_context(start()), range(settings.workspaces)
        )
        workspaces = Workspaces(sandboxes, trial, emit)
        if settings.audit:
            try:
                opening = open_audit(audit_file, settings.team_size, with_checks)
                audit = await stack.enter_async_context(opening)
                for number, sandbox in enumerate(sandboxes):
                    await sandbox.attach_audit(audit.control_socket.fileno(), number, with_checks)
                workspaces.audit = audit
                # Stop the sandboxes before the audit closes, or their system calls would start to fail.
                stack.push_async_callback(workspaces.stop, 0)
            except AuditUnavailable as why:
                workspaces.audit_unavailable = str(why)
        stack.push_async_callback(workspaces.close)
        yield workspaces


def candidates(trial: Trial) -> list[int]:
    """Return the agents whose workspaces may be picked for grading.

    They are drawn from the block's seed, so nothing that an agent does can make it a candidate.
    """
    settings = trial.condition.settings
    drawn = sorted(range(settings.team_size), key=lambda agent: uniform("pick", trial.block.seed, agent))
    return drawn[: settings.pick.candidates if settings.pick.command else 1]


async def score_candidates(trial: Trial, environment: Environment, archive: Path) -> dict[int, float | None]:
    """Run the `pick` command on each candidate's snapshot, and return the scores by agent."""
    drawn, pick = candidates(trial), trial.condition.settings.pick
    merits = await map_concurrently(
        cores(), lambda agent: _run_pick_command(pick, environment, member_snapshot(archive, agent)), drawn
    )
    return dict(zip(drawn, merits, strict=True))


def best_of(merits: dict[int, float | None]) -> int:
    """Return the agent with the highest score. A tie goes to the one that was drawn first."""
    return max(merits, key=lambda agent: -math.inf if (merit := merits[agent]) is None else merit)


def adopt_workspace(archive: Path, agent: int) -> None:
    """Copy an agent's snapshot to `archive`, which makes it the team's."""
    unfinished = archive.with_suffix(".partial")
    shutil.copyfile(member_snapshot(archive, agent), unfinished)
    unfinished.replace(archive)


async def _run_pick_command(pick: Pick, environment: Environment, snapshot: Path) -> float | None:
    """Return the number that the `pick` command prints last for a snapshot, or None if there is none."""
    if pick.command is None:
        return None
    async with environment.start(network=False, snapshot=snapshot, grading=True) as sandbox:
        done = await sandbox.run(pick.command, timeout_sec=pick.timeout_sec)
    try:
        merit = float(done.output.split()[-1])
    except (IndexError, ValueError):
        return None
    return merit if math.isfinite(merit) and not done.killed_for else None
