"""The time that an agent is allowed."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager


class Clock:
    """A lone agent's clock stops while it waits on us. A team's common deadline runs on."""

    def __init__(self, *, pauses: bool) -> None:
        self._pauses = pauses
        self._timeout: asyncio.Timeout | None = None

    @asynccontextmanager
    async def running(self, deadline: float) -> AsyncIterator[None]:
        """Raise TimeoutError at `deadline`, in the event loop's time, plus any pauses."""
        try:
            async with asyncio.timeout_at(deadline) as self._timeout:
                yield
        finally:
            self._timeout = None

    def give_back(self, seconds: float) -> None:
        timeout = self._timeout
        if self._pauses and timeout and not timeout.expired() and (deadline := timeout.when()) is not None:
            timeout.reschedule(deadline + seconds)

    @contextmanager
    def paused(self) -> Iterator[None]:
        timeout = self._timeout
        if not self._pauses or timeout is None or timeout.expired() or (deadline := timeout.when()) is None:
            yield
            return
        now = asyncio.get_running_loop().time
        left = deadline - now()
        timeout.reschedule(None)
        try:
            yield
        finally:
            timeout.reschedule(now() + left)
