"""`run_attempt`, the one place where an attempt at a trial is put together.

A run, a Ray worker, `try`, `check`, `replay` and `regrade` all call it. They differ only in the `AttemptSpec`
and `AttemptContext` that they pass. What happens in an episode depends on the kind of task: see
`harbor_task`, `question_task` and `command_task`.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace

from shaketable.agents.base import AgentContext
from shaketable.agents.program import new_agent
from shaketable.budget.attempt import AttemptBudget
from shaketable.core.base import Json
from shaketable.core.errors import SandboxError, ShaketableError
from shaketable.core.events import AttemptEvent, Emit
from shaketable.core.outcome import EndedEarly, Outcome
from shaketable.core.plan import Trial
from shaketable.core.sandbox import ImageFacts
from shaketable.experiment.base import Experiment
from shaketable.faults.catalogue import with_own_kinds
from shaketable.faults.injector import FaultInjector
from shaketable.faults.plan import FaultPlan, FaultSchedule
from shaketable.gateway.gateway import Gateway
from shaketable.gateway.request import Caller, Clock
from shaketable.record.layout import RunFolder
from shaketable.record.reading import Record
from shaketable.tasks.task import AgentTools
from shaketable.trial.team import Member, Team
from shaketable.trial.trajectory import TrajectoryLog

DEFAULT_TIMEOUT_SEC = 3600  # for an episode whose task and condition set no limit


@dataclass(frozen=True)
class AttemptSpec:
    """Which attempt to run. It is plain data, so it can be sent to another machine."""

    trial: Trial
    number: int = 1  # counts the attempts at this trial
    faults: FaultPlan | None = None  # by default, the faults of the trial's condition
    # To grade an attempt's saved snapshots without running its agents, give its recorded events here.
    saved_events: Sequence[AttemptEvent] | None = None


@dataclass(frozen=True)
class AttemptContext:
    """What an attempt needs from the machine that it runs on."""

    experiment: Experiment
    task: "PreparedTask"
    folder: RunFolder  # where snapshots and audits are written
    emit: Emit  # called with every event of the attempt
    gateway: Gateway = field(default_factory=lambda: Gateway({}))
    budget: AttemptBudget | None = None  # required if the model is paid
    record: Record | None = None  # the run so far, which holds any earlier attempts at this trial
    # Called once an episode's snapshots are written, and before the event that says so is emitted.
    on_work_saved: Callable[[], Awaitable[None]] | None = None
    trajectory: TrajectoryLog = field(default_factory=TrajectoryLog)  # `run_attempt` fills in a new one


@dataclass(frozen=True)
class AttemptResult:
    """How an attempt ended, and what it scored."""

    outcome: Outcome
    detail: str
    score: float | None = None
    scores: dict[str, float] = field(default_factory=dict)
    stops_run: bool = False  # true if every other trial would fail in the same way
    notes: tuple[str, ...] = ()  # what a reader should know about how it was graded

    @classmethod
    def of_error(cls, error: SandboxError | EndedEarly) -> "AttemptResult":
        """Return the result of an attempt that this error cut short."""
        if isinstance(error, EndedEarly):
            return cls(error.outcome, str(error), stops_run=error.stops_run)
        return cls(Outcome.INFRASTRUCTURE_ERROR, str(error))

    def event_fields(self) -> Json:
        """Return the fields of this result that go into the record's events."""
        return {name: getattr(self, name) for name in ("outcome", "detail", "score", "scores", "notes")}


class PreparedTask(ABC):
    """A task that is ready to be attempted on this machine.

    Each kind of task has a subclass, which knows how to run and grade its episodes. `TaskBuilder` makes them.
    """

    @property
    def image(self) -> ImageFacts | None:
        """The image that the task's sandboxes start from, or None if it needs no sandbox."""
        return None

    @property
    def agent_version(self) -> str | None:
        """The version of the agent that was installed for the task, if one was."""
        return None

    @property
    def agent_tools(self) -> AgentTools:
        """What the task gives its agent to work with."""
        return AgentTools()

    @abstractmethod
    async def run(self, spec: AttemptSpec, context: AttemptContext, team: Team) -> AttemptResult:
        """Have the team work through every episode, and grade the work."""

    async def grade_saved_work(self, spec: AttemptSpec, context: AttemptContext) -> AttemptResult:
        """Grade the saved snapshots of an attempt, without running its agents again."""
        raise ShaketableError(f"The task {spec.trial.block.task} saves no work that could be graded again.")


async def run_attempt(spec: AttemptSpec, context: AttemptContext) -> AttemptResult:
    """Run one attempt, and grade it.

    A failure of the sandbox or the model provider isn't raised. It is returned as the result's outcome.
    """
    trajectory = TrajectoryLog(spec.saved_events or ())
    context = replace(context, trajectory=trajectory, emit=trajectory.tapping(context.emit))
    try:
        if spec.saved_events is not None:
            return await context.task.grade_saved_work(spec, context)
        team = _build_team(spec, context)
        try:
            return await context.task.run(spec, context, team)
        finally:
            team.disband()
    except (SandboxError, EndedEarly) as error:
        return AttemptResult.of_error(error)


def _build_team(spec: AttemptSpec, context: AttemptContext) -> Team:
    """Give each member an agent, a clock, and a client that reaches the model through its own faults."""
    plan, settings = context.experiment.plan, spec.trial.condition.settings
    model, size = plan.model_of(spec.trial.condition), settings.team_size
    kinds, team = with_own_kinds(context.experiment.own_faults), Team(settings, context.emit)
    declared = context.experiment.tools_of(spec.trial.block.task)
    for index in range(size):
        agent, clock = new_agent(settings.agent, plan.agents), Clock(pauses=size == 1)
        injector, clients = None, []
        if model:
            schedule = FaultSchedule(spec.faults or FaultPlan.of_trial(plan, spec.trial), kinds, index)
            injector = FaultInjector(
                schedule, agent.adapters_for(context.task.agent_tools), team.emit, declared
            )
            share = settings.allowance.share(index, size) if settings.allowance.has_limit else None
            caller = Caller(index, clock, team.emit, share)
            apis = (model.api, *model.other_apis) if agent.chooses_api else (model.api,)
            clients = [
                context.gateway.connect(model.with_api(api), injector, caller, context.budget) for api in apis
            ]
        own = AgentContext(index, settings, team.emit, next(iter(clients), None), tuple(clients[1:]))
        team.members.append(Member(agent, own, clock, injector))
    return team
