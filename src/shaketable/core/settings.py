"""Everything that can be held fixed or varied between conditions."""

from typing import Literal

from pydantic import Field, JsonValue

from shaketable.core.base import Written
from shaketable.core.budget import Dollars

MAX_TEAM_SIZE = 10_000
MAX_SECONDS = 30 * 24 * 3600


class AgentArgs(Written):
    system_prompt: str | None = None
    attempt: str | None = None  # a shortcut of the task's, which the oracle runs in place of the solution
    command_timeout_sec: float = Field(120, gt=0, le=MAX_SECONDS)


class Settings(Written):
    agent: Literal["shell", "oracle", "nop"] = "shell"
    model: str | None = None
    faults: str = "clean"
    max_turns: int = Field(50, ge=1)
    max_output_tokens: int | None = Field(None, ge=1, le=10**9)
    timeout_sec: float | None = Field(None, gt=0, le=MAX_SECONDS)
    trial_usd: Dollars | None = None
    temperature: float | None = Field(None, ge=0)
    reasoning_effort: str | None = None
    model_seed: int | None = None
    extra_body: dict[str, JsonValue] = {}
    agent_args: AgentArgs = AgentArgs()
    team_size: int = Field(1, ge=1, le=MAX_TEAM_SIZE)
    workspace: Literal["shared"] = "shared"
    informed: Literal[False] = False
    sandbox: Literal["bubblewrap"] = "bubblewrap"
    network: bool = False
    allow_env: list[str] = []
    grading: Literal["snapshot", "live"] = "snapshot"
    primary_score: str | None = None
    pass_threshold: float = 1
    task_args: dict[str, str | int | float] = {}
    vars: dict[str, str | bool | int | float] = {}

    @property
    def calls_a_model(self) -> bool:
        return self.agent not in ("oracle", "nop")
