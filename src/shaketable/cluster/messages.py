"""What the driver and a worker say to each other, beside an attempt's events."""

from dataclasses import dataclass, field

from shaketable.cluster.link import Question
from shaketable.core.base import Json
from shaketable.core.events import AttemptEvent
from shaketable.core.model import Forwarded, Model, Reply
from shaketable.core.plan import Plan, Trial
from shaketable.core.sandbox import ImageFacts
from shaketable.run.attempt import Result
from shaketable.run.choosing import Kind

# From the driver.


@dataclass(frozen=True)
class Begin(Question[Json]):
    """Answered with a description of the machine."""

    plan: Plan
    fault_files: list[bytes]
    variables: dict[str, str] = field(repr=False)  # those that `allow_env` names


@dataclass(frozen=True)
class Prepared:
    image: ImageFacts
    agent_version: str | None


@dataclass(frozen=True)
class Prepare(Question[Prepared]):
    trial: Trial
    sandbox: Kind  # the driver's choice, or one run's trials would differ by node
    check: bool  # that the task works on this node


@dataclass(frozen=True)
class Play(Question[Result]):
    """The trial that was last prepared."""

    attempt: int
    earlier: list[AttemptEvent]
    saved: list[str]  # the snapshots that grading may need, as paths below record/


class Leave(Question[None]):
    pass


@dataclass(frozen=True)
class Sent:
    call: int


@dataclass(frozen=True)
class Waiting:
    agent: int
    began: bool


# From a worker.


@dataclass(frozen=True)
class Call(Question[Reply]):
    number: int
    model: Model
    agent: int
    strand: str
    body: Json
    forwarded: Forwarded | None


@dataclass(frozen=True)
class FetchTask(Question[bytes]):
    """Of the trial that is being prepared."""

    offset: int


@dataclass(frozen=True)
class Fetch(Question[bytes]):
    name: str
    offset: int


@dataclass(frozen=True)
class Store(Question[None]):
    """An empty piece ends the file."""

    name: str
    offset: int
    piece: bytes
