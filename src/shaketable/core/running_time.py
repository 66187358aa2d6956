"""A clock that stands still while this process is stopped, and time-outs that go by it.

Ctrl-Z, a paused container or a paused virtual machine stops Shaketable while the system's clock runs on. By
that clock, every agent would be out of time when the run went on, and would be graded as too slow.
"""

import asyncio
import math
import os
import threading
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import cache

_TICK_SEC = 0.2
_SHORTEST_STOP_SEC = 1.0  # a busy machine can cause a shorter gap between two ticks


class _StopDetector:
    """Adds up the time for which this process was stopped.

    A thread reads the system's clock several times a second. A long gap between two readings, in which the
    process used no CPU, is a stop. Unlike a handler for SIGCONT, this sees stops that send no signal.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last, self._last_cpu = time.monotonic(), time.process_time()
        self._stopped = 0.0
        threading.Thread(target=self._keep_reading, name="stop detector", daemon=True).start()

    def read(self) -> tuple[float, float]:
        """Return the system's monotonic time, and the seconds of all stops up to then."""
        # Within a tick of the last reading, no lock is needed. `_last` is read first and written last.
        last, stopped, reading = self._last, self._stopped, time.monotonic()
        if reading - last < _TICK_SEC:
            return reading, stopped
        with self._lock:
            reading = time.monotonic()
            if (gap := reading - self._last) >= _TICK_SEC:
                cpu = time.process_time()
                if gap - (cpu - self._last_cpu) >= _SHORTEST_STOP_SEC:
                    self._stopped += gap
                self._last, self._last_cpu = reading, cpu
            return reading, self._stopped

    def _keep_reading(self) -> None:
        while True:
            time.sleep(_TICK_SEC)
            self.read()


@cache
def _detector() -> _StopDetector:
    return _StopDetector()


os.register_at_fork(after_in_child=_detector.cache_clear)  # a child inherits no thread


def now() -> float:
    """Return the seconds since an arbitrary start, leaving out those for which this process was stopped."""
    reading, stopped = _detector().read()
    return reading - stopped


def stopped_sec() -> float:
    """Return how long this process has been stopped in all, since this clock was first read."""
    return _detector().read()[1]


class Deadline:
    """The moment at which a block of `timeout_at` is cancelled."""

    def __init__(self, timeout: asyncio.Timeout) -> None:
        self._timeout = timeout
        self._timer: asyncio.TimerHandle | None = None

    def move_to(self, when: float) -> None:
        """Set the deadline to a reading of `now`, or to infinity for none. One that has passed stays."""
        if self._timer:
            self._timer.cancel()
        if when < math.inf and self._timeout.when() is None:
            self._timer = asyncio.get_running_loop().call_at(when + stopped_sec(), self._expire_if_due, when)

    def _expire_if_due(self, when: float) -> None:
        if now() < when:  # the process was stopped after the timer was set
            self.move_to(when)
        else:
            self._timeout.reschedule(asyncio.get_running_loop().time())


@asynccontextmanager
async def timeout_at(when: float) -> AsyncIterator[Deadline]:
    """Cancel the block and raise TimeoutError once `now` reaches `when`, like `asyncio.timeout_at`."""
    async with asyncio.timeout(None) as inner:
        deadline = Deadline(inner)
        deadline.move_to(when)
        try:
            yield deadline
        finally:
            deadline.move_to(math.inf)


def timeout(seconds: float) -> AbstractAsyncContextManager[Deadline]:
    """Cancel the block and raise TimeoutError once the process has run for `seconds` more."""
    return timeout_at(now() + seconds)


async def sleep_until(when: float) -> None:
    """Return once `now` reaches `when`."""
    with suppress(TimeoutError):
        async with timeout_at(when):
            await asyncio.Event().wait()
