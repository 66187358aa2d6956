"""Time that an agent spends waiting on us, which is none of its doing."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from shaketable.core.clock import Clock
from shaketable.core.events import Emit, Waited, WaitReason
from shaketable.core.team import Share

WORTH_RECORDING_SEC = 0.05


@dataclass(frozen=True)
class Caller:
    """The agent on whose behalf the stages work."""

    agent: int
    clock: Clock
    emit: Emit
    share: Share | None = None

    @contextmanager
    def waiting(self, on: WaitReason) -> Iterator[None]:
        started = time.monotonic()
        try:
            with self.clock.paused():
                yield
        finally:
            if (seconds := time.monotonic() - started) >= WORTH_RECORDING_SEC or on == "backoff":
                self.emit(Waited(agent=self.agent, on=on, seconds=seconds))
