"""Get logs onto the disk. Requests that come together share one trip to a thread."""

import asyncio

from shaketable.record.log import Log
from shaketable.support.threads import in_thread


class Flusher:
    def __init__(self) -> None:
        self._waiting: set[Log] = set()
        self._next_trip: asyncio.Task[None] | None = None
        self._one_at_a_time = asyncio.Lock()

    async def sync(self, log: Log) -> None:
        """Returns once all that the log held at the call is on disk."""
        self._waiting.add(log)
        trip = self._next_trip = self._next_trip or asyncio.create_task(self._trip())
        try:
            await asyncio.shield(trip)
        except asyncio.CancelledError:
            await asyncio.gather(trip, return_exceptions=True)  # the caller is about to close its file
            raise

    async def _trip(self) -> None:
        async with self._one_at_a_time:
            logs, self._waiting, self._next_trip = self._waiting, set(), None
            await in_thread(_sync_all, logs)


def _sync_all(logs: set[Log]) -> None:
    for log in logs:
        log.sync()
