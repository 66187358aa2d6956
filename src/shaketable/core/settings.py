"""Everything that can be held fixed or varied between conditions."""

from typing import Literal

from pydantic import Field, JsonValue

from shaketable.core.base import Written
from shaketable.core.budget import Dollars
from shaketable.core.clock import MAX_SECONDS
from shaketable.core.team import Launch, Pick, TeamAllowance

BUILT_IN_AGENTS = ("shell", "chat", "claude-code", "codex", "oracle", "nop")
MAX_TEAM_SIZE = 10_000


class AgentArgs(Written):
    system_prompt: str | None = None
    attempt: str | None = None  # a shortcut of the task's, which the oracle runs in place of the solution
    version: str | None = Field(None, pattern=r"^\d+\.\d+\.\d+[\w.-]*$")
    flags: list[str] = []
    env: dict[str, str] = {}
    command_timeout_sec: float = Field(120, gt=0, le=MAX_SECONDS)


class Settings(Written):
    agent: str = "shell"
    model: str | None = None
    faults: str = "clean"
    max_turns: int | None = Field(None, ge=1)
    max_output_tokens: int | None = Field(None, ge=1, le=10**9)
    timeout_sec: float | None = Field(None, gt=0, le=MAX_SECONDS)
    trial_usd: Dollars | None = None
    temperature: float | None = Field(None, ge=0)
    reasoning_effort: str | None = None
    model_seed: int | None = None
    extra_body: dict[str, JsonValue] = {}
    agent_args: AgentArgs = AgentArgs()
    team_size: int = Field(1, ge=1, le=MAX_TEAM_SIZE)
    workspace: Literal["shared", "isolated"] = "shared"
    informed: bool = False
    allowance: TeamAllowance = TeamAllowance()
    launch: Launch = Launch()
    pick: Pick = Pick()
    audit: bool = False
    snapshot_every_sec: float | None = Field(None, gt=0, le=MAX_SECONDS)
    sandbox: Literal["auto", "bubblewrap", "docker"] = "auto"
    network: bool = False
    allow_env: list[str] = []
    grading: Literal["snapshot", "live"] = "snapshot"
    primary_score: str | None = None
    pass_threshold: float = 1
    task_args: dict[str, str | int | float] = {}
    vars: dict[str, str | bool | int | float] = {}

    @property
    def workspaces(self) -> int:
        return self.team_size if self.workspace == "isolated" else 1

    @property
    def outside(self) -> bool:
        """Whether the agent is a program in the sandbox."""
        return self.agent not in ("shell", "chat", "oracle", "nop")

    @property
    def accounted(self) -> bool:
        """Whether launches, queues and the machine's load are recorded."""
        return self.team_size > 1 or self.audit or self.snapshot_every_sec is not None

    @property
    def calls_a_model(self) -> bool:
        return self.agent not in ("oracle", "nop")
