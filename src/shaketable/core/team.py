"""The settings that only a team needs."""

from typing import Literal

from pydantic import Field

from shaketable.core.base import Written
from shaketable.core.clock import MAX_SECONDS

NOTICE_OF_PEERS = "Other agents are working on this task too."
# Below these, a member can hardly read a task and act on it.
USEFUL_TOKENS = 10_000
USEFUL_TOOL_CALLS = 5


class Share(Written):
    tokens: int | None = Field(None, ge=0)
    tool_calls: int | None = Field(None, ge=0)

    @property
    def too_small(self) -> bool:
        pairs = (self.tokens, USEFUL_TOKENS), (self.tool_calls, USEFUL_TOOL_CALLS)
        return any(amount is not None and amount < useful for amount, useful in pairs)


class TeamAllowance(Written):
    per: Literal["agent", "team"] = "agent"
    tokens: int | None = Field(None, ge=1)
    tool_calls: int | None = Field(None, ge=1)

    @property
    def binds(self) -> bool:
        return self.tokens is not None or self.tool_calls is not None

    def share(self, member: int, team_size: int) -> Share:
        """The shares of a team's total add up to it exactly, and the last member's is the smallest."""

        def part(amount: int | None) -> int | None:
            if amount is None or self.per == "agent":
                return amount
            return amount // team_size + (member < amount % team_size)

        return Share(tokens=part(self.tokens), tool_calls=part(self.tool_calls))


class Launch(Written):
    every_sec: float = Field(0, ge=0, le=MAX_SECONDS)
    batch: int = Field(1, ge=1)

    def due_sec(self, member: int) -> float:
        return member // self.batch * self.every_sec


class Pick(Written):
    """How one of a team's separate workspaces comes to stand for it."""

    command: str | None = Field(None, min_length=1)
    candidates: int = Field(100, ge=1)
    timeout_sec: float = Field(30, gt=0, le=MAX_SECONDS)
