"""Run a trial's agents side by side through one episode. A lone agent is a team of one."""

import gc
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, replace

from shaketable.agents.base import Agent, AgentContext, Assignment
from shaketable.core import running_time
from shaketable.core.concurrency import task_group
from shaketable.core.errors import SandboxError
from shaketable.core.events import AgentEnded, AgentLaunched, AttemptEvent, Emit
from shaketable.core.outcome import EndedEarly, NeverStarted, Outcome
from shaketable.core.settings import LARGE_TEAM_SIZE, Settings
from shaketable.faults.injector import FaultInjector
from shaketable.faults.stale_files import StaleFiles
from shaketable.gateway.request import Clock
from shaketable.mcp.task_servers import TaskServers, open_task_servers


@dataclass(frozen=True)
class Member:
    """One agent of a team, with its own clock and fault injector."""

    agent: Agent
    context: AgentContext
    clock: Clock
    injector: FaultInjector | None  # None for an agent that calls no model


class Team:
    """Runs the members of an attempt's team through an episode, and records how each one ended."""

    def __init__(self, settings: Settings, emit: Emit) -> None:
        self.members: list[Member] = []
        self.emit = self._emit_and_note_tool_calls if settings.team_size > settings.workspaces else emit
        self._settings = settings
        self._emit = emit
        self._peers_have_acted = False  # whether any member has called a tool in a shared workspace

    async def work(
        self,
        assignment_of: Callable[[int], Assignment],
        stale_files: dict[str, bytes],
        timeout_sec: float,
        began: float,
    ) -> list[AgentEnded]:
        """Run every member until it is done or the time is up, and return how each one ended.

        The time is up `timeout_sec` after `began`, which is a reading of `running_time.now`. If a member
        ends for a reason that is not its own doing, stop the others and raise `EndedEarly`.
        """
        stale = [StaleFiles(stale_files) for _ in range(self._settings.workspaces)]
        async with task_group() as group:
            tasks = [
                group.create_task(
                    self._run_member(member, assignment_of(n), stale[n % len(stale)], began, timeout_sec)
                )
                for n, member in enumerate(self.members)
            ]
        return [task.result() for task in tasks]

    def disband(self) -> None:
        """Free the members and their conversations, so that grading and the report can reuse the memory."""
        self.members.clear()
        if self._settings.team_size >= LARGE_TEAM_SIZE:
            gc.collect()  # their objects refer to each other

    async def _run_member(
        self,
        member: Member,
        assignment: Assignment,
        stale_files: StaleFiles,
        began: float,
        timeout_sec: float,
    ) -> AgentEnded:
        ending = EndedEarly(Outcome.COMPLETED, "")
        timed_out = EndedEarly(Outcome.TIMEOUT, f"ran past its {timeout_sec:g} s")
        injector, deadline = member.injector, began + timeout_sec
        try:
            async with (
                injector.episode(assignment.sandbox, stale_files) if injector else nullcontext(),
                # This is outside the clock, so that late writes still land when the time is up.
                _open_servers(member, assignment) as servers,
                member.clock.running(deadline),
            ):
                await self._wait_for_launch(member.context.index, began, timeout_sec)
                await member.agent.run(member.context, replace(assignment, servers=servers))
        except TimeoutError:
            ending = timed_out
        except SandboxError as error:
            ending = EndedEarly(Outcome.INFRASTRUCTURE_ERROR, str(error))
            # A team's sandbox is stopped at the deadline, just before its members' own timeouts fire.
            if len(self.members) > 1 and running_time.now() >= deadline:
                ending = timed_out
        except NeverStarted as early:
            # A peer may have killed this agent or filled the disk. That is a result of the trial, which an
            # infrastructure error would hide, since the trial would then be run again.
            ending = EndedEarly(Outcome.INVALID_OUTPUT, str(early)) if self._peers_have_acted else early
        except EndedEarly as early:
            ending = early.with_traceback(None)  # which refers to this frame, and would keep it in memory
        self.emit(ended := AgentEnded(agent=member.context.index, outcome=ending.outcome, detail=str(ending)))
        if not ending.outcome.final:
            raise ending
        return ended

    async def _wait_for_launch(self, index: int, began: float, timeout_sec: float) -> None:
        """Wait until the `launch` setting lets this member start, and record how late it was."""
        if not self._settings.monitored:
            return
        due = self._settings.launch.due_sec(index)
        if due >= timeout_sec:
            raise EndedEarly(Outcome.COMPLETED, "was due after the deadline, and never launched")
        if due:
            await running_time.sleep_until(began + due)
        self.emit(AgentLaunched(agent=index, due_sec=due, late_sec=max(0, running_time.now() - began - due)))

    def _emit_and_note_tool_calls(self, event: AttemptEvent) -> None:
        self._peers_have_acted = self._peers_have_acted or event.type == "tool_called"
        self._emit(event)


def _open_servers(member: Member, assignment: Assignment) -> AbstractAsyncContextManager[TaskServers | None]:
    """Connect a member to the task's MCP servers. An agent with no model reaches them itself, if at all."""
    if not (assignment.tools.mcp_servers and member.injector):
        return nullcontext()
    return open_task_servers(assignment.tools.mcp_servers, assignment.sandbox, member.injector.declared)
