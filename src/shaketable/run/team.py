"""A trial's agents, at work side by side."""

import asyncio
import copy
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace

from shaketable.agents.outside import Outside
from shaketable.agents.registry import AGENTS
from shaketable.budget.allowance import Allowance
from shaketable.core.agent import Agent, Assignment, Seat
from shaketable.core.clock import Clock
from shaketable.core.errors import Ended, NeverStarted, SandboxError
from shaketable.core.events import AgentEnded, AttemptEvent, Emit
from shaketable.core.outcome import Outcome
from shaketable.core.plan import Plan, Trial
from shaketable.core.sandbox import Sandbox
from shaketable.core.team_events import AgentLaunched
from shaketable.faults.schedule import Schedule
from shaketable.gateway.caller import Caller
from shaketable.gateway.gateway import Gateway
from shaketable.wire.tools.registry import forms_of


@dataclass(frozen=True)
class _Member:
    seat: Seat
    agent: Agent
    clock: Clock


class Team:
    def __init__(
        self, plan: Plan, trial: Trial, gateway: Gateway, allowance: Allowance | None, emit: Emit
    ) -> None:
        settings, model = trial.condition.settings, plan.model_of(trial.condition)
        harness = plan.agents.get(settings.agent)
        forms = forms_of(settings.agent, harness)
        self._members = []
        self._emit, self.peers_have_acted = emit, False
        if settings.team_size > settings.workspaces:
            emit = self._emit_and_watch
        for index in range(settings.team_size):
            clock = Clock(pauses=settings.team_size == 1)
            block, line = trial.block, None
            share = settings.allowance.share(index, settings.team_size) if settings.allowance.binds else None
            if model:
                profile = plan.profiles[settings.faults]
                schedule = Schedule(profile, plan.seed, block.task, block.repeat, index, gateway.kinds)
                line = gateway.line(model, schedule, forms, Caller(index, clock, emit, share), allowance)
            seat = Seat(index, settings, model, line, emit, harness)
            self._members.append(_Member(seat, AGENTS.get(settings.agent, Outside)(seat), clock))

    async def work(
        self, assignment: Assignment, timeout_sec: float, view: Callable[[int], Sandbox], began: float
    ) -> list[AgentEnded]:
        """Raises `Ended` when something other than an agent ends the work, and stops the rest first."""
        try:
            async with asyncio.TaskGroup() as group:
                working = [
                    group.create_task(
                        _work(m, _own(assignment, m.seat, view(m.seat.index)), began, timeout_sec, self)
                    )
                    for m in self._members
                ]
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        return [member.result() for member in working]

    def _emit_and_watch(self, event: AttemptEvent) -> None:
        self.peers_have_acted = self.peers_have_acted or event.type == "tool_called"
        self._emit(event)


def _own(assignment: Assignment, seat: Seat, sandbox: Sandbox) -> Assignment:
    copies = assignment.old_copies
    apart = copies and seat.settings.workspaces > 1
    return replace(assignment, sandbox=sandbox, old_copies=copy.copy(copies) if apart else copies)


async def _work(
    member: _Member, assignment: Assignment, began: float, timeout_sec: float, team: Team
) -> AgentEnded:
    ending = Ended(Outcome.COMPLETED, "")
    try:
        line = member.seat.line
        async with (
            line.episode(assignment) if line else nullcontext(),
            member.clock.running(began + timeout_sec),
        ):
            await _launch(member.seat, began, timeout_sec)
            await member.agent.work(assignment)
    except TimeoutError:
        ending = Ended(Outcome.TIMEOUT, f"ran past its {timeout_sec:g} s")
    except SandboxError as error:
        ending = Ended(Outcome.INFRASTRUCTURE_ERROR, str(error))
        # A team's sandbox is stopped at the deadline, before its members hear of that.
        if member.seat.settings.team_size > 1 and asyncio.get_running_loop().time() >= began + timeout_sec:
            ending = Ended(Outcome.TIMEOUT, f"ran past its {timeout_sec:g} s")
    except NeverStarted as early:
        # A peer may have killed it, or filled the disk. Running the trial again would hide that result.
        ending = Ended(Outcome.INVALID_OUTPUT, str(early)) if team.peers_have_acted else early
    except Ended as early:
        ending = early
    ended = AgentEnded(agent=member.seat.index, outcome=ending.outcome, detail=str(ending))
    member.seat.emit(ended)
    if not ending.outcome.final:
        raise ending
    return ended


async def _launch(seat: Seat, began: float, timeout_sec: float) -> None:
    if not seat.settings.accounted:
        return
    now, due = asyncio.get_running_loop().time, seat.settings.launch.due_sec(seat.index)
    if due >= timeout_sec:
        raise Ended(Outcome.COMPLETED, "was due after the deadline, and never launched")
    if due:
        await asyncio.sleep(began + due - now())
    seat.emit(AgentLaunched(agent=seat.index, due_sec=due, late_sec=max(0, now() - began - due)))
