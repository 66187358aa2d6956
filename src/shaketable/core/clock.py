"""The time that an agent is allowed."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

MAX_SECONDS = 30 * 24 * 3600


class Clock:
    """A lone agent's clock stops while it waits on us. A team's common deadline runs on."""

    def __init__(self, *, pauses: bool) -> None:
        self._pauses = pauses
        self._timeout: asyncio.Timeout | None = None
        self._deadline = 0.0
        self._waits = 0  # under way, since an agent may have several calls out
        self._waiting_since = 0.0
        self._waited = 0.0

    @asynccontextmanager
    async def running(self, deadline: float) -> AsyncIterator[None]:
        """Raise TimeoutError at `deadline`, in the event loop's time, plus any pauses."""
        self._deadline = deadline
        try:
            async with asyncio.timeout_at(deadline) as self._timeout:
                yield
        finally:
            self._timeout = None

    def reading(self) -> float:
        """Seconds from some start, without those spent waiting."""
        return (self._waiting_since if self._waits else asyncio.get_running_loop().time()) - self._waited

    def give_back(self, seconds: float) -> None:
        self._deadline += seconds
        if self._pauses and self._timeout and not self._timeout.expired():
            self._timeout.reschedule(None if self._waits else self._deadline)

    @contextmanager
    def paused(self) -> Iterator[None]:
        now = asyncio.get_running_loop().time
        if not self._waits:
            self._waiting_since = now()
        self._waits += 1
        self.give_back(0)
        try:
            yield
        finally:
            self._waits -= 1
            if not self._waits:
                seconds = now() - self._waiting_since
                self._waited += seconds
                self.give_back(seconds)
