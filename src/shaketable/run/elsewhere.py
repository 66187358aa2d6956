"""What a sitting asks of a cluster."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from shaketable.budget.allowance import Allowance
from shaketable.core.events import AttemptEvent, Emit
from shaketable.core.plan import Trial
from shaketable.core.sandbox import ImageFacts
from shaketable.gateway.gateway import Gateway
from shaketable.run.attempt import Result

MOST_WORKERS_LOST = 3  # under one trial in one sitting, since the trial may be what kills them


class LeftOpen(Exception):
    """Saved work can't be graded now. Its attempt is not ended, so that the next sitting grades it."""


class Berth(ABC):
    """A place on another machine, where a trial's task is built."""

    image: ImageFacts

    @abstractmethod
    async def play(
        self,
        attempt: int,
        gateway: Gateway,
        allowance: Allowance | None,
        emit: Emit,
        earlier: Sequence[AttemptEvent],
    ) -> Result:
        """With `earlier` events, only grade. The outcome is `interrupted` if the machine was lost."""


class Cluster(Protocol):
    def expect(self, agent_versions: Mapping[str, str]) -> None:
        """What every node must have, by condition id."""

    def berth(self, trial: Trial) -> AbstractAsyncContextManager[Berth]: ...
