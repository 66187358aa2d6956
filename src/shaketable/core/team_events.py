"""Events of an attempt that only a team, or an audited agent, has."""

from typing import Literal

from shaketable.core.audit import AuditCounts
from shaketable.core.base import Event
from shaketable.core.sandbox import Consumption


class AgentLaunched(Event):
    type: Literal["agent_launched"] = "agent_launched"
    agent: int
    due_sec: float  # from the team's start
    late_sec: float


class ShareSpent(Event):
    type: Literal["share_spent"] = "share_spent"
    agent: int
    of: Literal["tokens", "tool_calls"]


class Sampled(Event):
    """Shares and the lag speak of the time since the sample before."""

    type: Literal["sampled"] = "sampled"
    sandbox: Consumption | None  # of all workspaces since the team's start; None if that can't be told
    machine_busy: float  # the share of all cores
    machine_free_mb: float
    our_cpu_sec: float
    our_lag_sec: float  # how late our own event loop was


class AuditClosed(Event):
    type: Literal["audit_closed"] = "audit_closed"
    episode: int
    counts: AuditCounts | None
    unavailable: str | None = None  # why this sandbox can't attribute


class SnapshotTaken(Event):
    type: Literal["snapshot_taken"] = "snapshot_taken"
    episode: int
    number: int
    elapsed_sec: float  # from the team's start until it was saved
    paused_sec: float
    error: str | None = None


class SnapshotGraded(Event):
    type: Literal["snapshot_graded"] = "snapshot_graded"
    episode: int
    number: int
    score: float | None
    error: str | None


class WorkspacePicked(Event):
    type: Literal["workspace_picked"] = "workspace_picked"
    episode: int
    number: int | None  # of a timed snapshot; None for the last
    agent: int
    merits: dict[int, float | None]  # what the command printed for each candidate
    seconds: float


TeamEvent = (
    AgentLaunched | ShareSpent | Sampled | AuditClosed | SnapshotTaken | SnapshotGraded | WorkspacePicked
)
