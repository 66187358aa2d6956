"""Where a team works for one episode: one sandbox for all, or one each."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

from shaketable.core.errors import CannotAttribute
from shaketable.core.events import Emit, Waited
from shaketable.core.plan import Trial
from shaketable.core.sandbox import Sandbox, Snapshot
from shaketable.core.team_events import AuditClosed
from shaketable.gateway.caller import WORTH_RECORDING_SEC
from shaketable.record.layout import copy_of
from shaketable.run.machine import cores
from shaketable.run.picking import candidates
from shaketable.sandbox.audit import SeccompAudit, open_audit
from shaketable.support.threads import several_at_a_time

Result = TypeVar("Result")
Start = Callable[[], AbstractAsyncContextManager[Sandbox]]


class Workspaces:
    def __init__(self, sandboxes: list[Sandbox], trial: Trial, emit: Emit) -> None:
        self.sandboxes = sandboxes
        self.audit: SeccompAudit | None = None
        self.unattributed: str | None = None  # why an audit that was asked for isn't on
        self._trial = trial
        self._emit = emit
        self._stopping: asyncio.Task[float] | None = None

    @property
    def stopped(self) -> bool:
        return self._stopping is not None

    def of(self, agent: int) -> Sandbox:
        if not self._trial.condition.settings.accounted:
            return self.sandboxes[0]
        return self.sandboxes[agent % len(self.sandboxes)].seen_by(agent, partial(self._queued, agent))

    async def stop(self, due: float) -> float:
        """The lag from `due`, in the loop's time, until the last writer was gone. The first order stands."""

        async def stop_all() -> float:
            await asyncio.gather(
                *(sandbox.stop() for sandbox in self.sandboxes[1:]), self.sandboxes[0].stop()
            )
            return max(0, asyncio.get_running_loop().time() - due)

        self._stopping = self._stopping or asyncio.create_task(stop_all())
        return await asyncio.shield(self._stopping)

    async def freeze(self, episode: int, archive: Path, due: float | None) -> Snapshot:
        if not self._trial.condition.settings.accounted:
            return await self.sandboxes[0].freeze(archive)
        lag = await self.stop(due or asyncio.get_running_loop().time())
        if self._trial.condition.settings.audit:
            counts = await self.audit.close() if self.audit else None
            self._emit(AuditClosed(episode=episode, counts=counts, unavailable=self.unattributed))
        saved = await self._save(archive, lambda sandbox, file: sandbox.freeze(file))
        return Snapshot(lag, sorted({name for one in saved for name in one.left_out})[:100])

    async def photograph(self, archive: Path) -> float:
        """The longest that any of them was held still."""

        async def one(sandbox: Sandbox, file: Path) -> float:
            started = time.monotonic()
            await sandbox.photograph(file)
            return time.monotonic() - started

        return max(await self._save(archive, one))

    async def close(self) -> None:
        if self._stopping:
            await self._stopping

    async def _save(self, archive: Path, save: Callable[[Sandbox, Path], Awaitable[Result]]) -> list[Result]:
        if len(self.sandboxes) == 1:
            return [await save(self.sandboxes[0], archive)]
        return await several_at_a_time(
            cores(),
            lambda agent: save(self.sandboxes[agent], copy_of(archive, agent)),
            candidates(self._trial),
        )

    def _queued(self, agent: int, seconds: float) -> None:
        if seconds >= WORTH_RECORDING_SEC:
            self._emit(Waited(agent=agent, on="shell", seconds=seconds))


@asynccontextmanager
async def open_workspaces(
    start: Start, trial: Trial, audit_file: Path, emit: Emit
) -> AsyncIterator[Workspaces]:
    """All are ready before any agent is launched."""
    settings = trial.condition.settings
    async with AsyncExitStack() as stack:
        sandboxes = await several_at_a_time(
            2 * cores(), lambda _: stack.enter_async_context(start()), range(settings.workspaces)
        )
        workspaces = Workspaces(sandboxes, trial, emit)
        if settings.audit:
            try:
                audit = await stack.enter_async_context(open_audit(audit_file, settings.team_size))
                for number, sandbox in enumerate(sandboxes):
                    await sandbox.report_to(audit.door.fileno(), number)
                workspaces.audit = audit
                # Or what is still running would find its calls failing while the audit winds up.
                stack.push_async_callback(workspaces.stop, 0)
            except CannotAttribute as why:
                workspaces.unattributed = str(why)
        stack.push_async_callback(workspaces.close)
        yield workspaces
