"""What an agent is, and what it is given."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from shaketable.core.base import Json
from shaketable.core.events import Emit
from shaketable.core.model import Model, Reply
from shaketable.core.sandbox import Sandbox
from shaketable.core.settings import Settings


class Line(Protocol):
    """One agent's way to its model, through the gateway."""

    async def complete(self, body: Json) -> Reply: ...

    def hang_up(self, body: Json) -> None:
        """Show the gateway the tool results that the model will not be sent."""


@dataclass(frozen=True)
class Seat:
    """An agent's place in a team, for the whole of a trial."""

    index: int
    settings: Settings
    model: Model | None
    line: Line | None
    emit: Emit


@dataclass(frozen=True)
class Assignment:
    """What a team is handed for one episode."""

    instruction: str
    sandbox: Sandbox
    solution: Path | None  # an archive, which only the oracle opens
    solution_env: dict[str, str]


class Agent(Protocol):
    async def work(self, assignment: Assignment) -> None:
        """Return when done, or raise `Ended` with another outcome."""
