"""What an agent is, and what it is given."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from shaketable.core.base import Json
from shaketable.core.events import Emit
from shaketable.core.fault import OldCopies
from shaketable.core.harness import Harness
from shaketable.core.model import Forwarded, Model, Reply
from shaketable.core.sandbox import Sandbox
from shaketable.core.settings import Settings


class Line(Protocol):
    """One agent's way to its model, through the gateway."""

    def episode(self, assignment: "Assignment") -> AbstractAsyncContextManager[None]:
        """Lets faults reach the sandbox, and leaves nothing of them behind."""

    async def complete(self, body: Json, forwarded: Forwarded | None = None) -> Reply:
        """Raises `Injected` for a fault of the model's API."""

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
    harness: Harness | None = None


@dataclass(frozen=True)
class Assignment:
    """What a team is handed for one episode."""

    instruction: str
    sandbox: Sandbox
    solution: Path | None  # an archive, which only the oracle opens
    solution_env: dict[str, str]
    old_copies: OldCopies | None = None


class Agent(Protocol):
    async def work(self, assignment: Assignment) -> None:
        """Return when done, or raise `Ended` with another outcome."""
