"""What a fault is. When one fires is decided elsewhere."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from shaketable.core.base import Frozen, Json
from shaketable.core.hashing import Draws

Site = Literal["world", "observation", "file", "model_api"]
Verb = Literal["shell", "read", "write"]
KILLED = 137  # a shell's exit code for SIGKILL


class Profile(Frozen):
    rate: float
    weights: dict[str, float]
    tools: list[str] = []  # empty for any
    commands: list[str] = []  # regular expressions; empty for any
    at_call: int | None = None
    options: dict[str, Json] = {}  # by kind


@dataclass(frozen=True)
class Action:
    """A tool call, apart from how its harness spells it."""

    tool: str
    verb: Verb
    text: str  # the command, or what the call does to which file


@dataclass(frozen=True)
class ToolResult:
    output: str
    exit_code: int


class Fault(Frozen):
    """One fault on one call. A kind overrides what it changes, and its other fields are its options."""

    kind: ClassVar[str]
    site: ClassVar[Site] = "observation"
    announced: ClassVar[bool] = False  # whether the agent is told that something went wrong
    weight: ClassVar[float] = 1
    verbs: ClassVar[tuple[Verb, ...]] = ("shell", "read", "write")
    runs: ClassVar[bool] = True  # if not, `result` is given what a quiet success looks like

    draws: Draws

    def command(self, asked: str) -> str:
        """What a shell really runs."""
        return asked

    def result(self, true: ToolResult) -> ToolResult:
        """What the model is shown. It must give the same answer each time that it is asked."""
        return true

    def delay_sec(self) -> float:
        """How long the call is held up."""
        return 0

    def retries_hit(self) -> int:
        """How many later tries of the same call meet the fault too."""
        return 0


class ApiFault(Fault):
    """A model call fails before it reaches the provider."""

    site = "model_api"
    announced = True
    verbs = ()
    status: ClassVar[int]
    error: ClassVar[Json] = {}  # empty for a reply that breaks off


class Injected(Exception):
    """Treatment, which is the agent's to deal with, and never an infrastructure error."""

    def __init__(self, fault: ApiFault) -> None:
        super().__init__(fault.kind)
        self.fault = fault


@dataclass
class OldCopies:
    """A task's stale files, for one sandbox."""

    files: dict[str, bytes]
    in_place: bool = False
