"""Try again after a passing failure, and turn any other into the outcome that it deserves."""

import asyncio
import itertools
import random
import time

from shaketable.core.clock import Clock
from shaketable.core.errors import Ended
from shaketable.core.events import Emit, ModelFailed, Waited
from shaketable.core.model import Reply
from shaketable.core.outcome import Outcome
from shaketable.gateway.stage import Request, Send
from shaketable.wire.failures import Cause, ProviderError

TRIES = 6
FIRST_BACKOFF_SEC = 1.0
LONGEST_WAIT_SEC = 600
_AGENTS_DOING = {Cause.CONTEXT_FULL: Outcome.LIMIT, Cause.REFUSED: Outcome.REFUSAL}


class RetryStage:
    def __init__(self, send: Send, clock: Clock, agent: int, emit: Emit) -> None:
        self._send = send
        self._clock = clock
        self._agent = agent
        self._emit = emit

    async def __call__(self, request: Request) -> Reply:
        for tried in itertools.count(1):
            started = time.monotonic()
            try:
                return await self._send(request)
            except ProviderError as error:
                await self._recover(error, tried, time.monotonic() - started)
        raise AssertionError

    async def _recover(self, error: ProviderError, tried: int, seconds: float) -> None:
        self._emit(
            ModelFailed(agent=self._agent, status=error.status, message=error.message, seconds=seconds)
        )
        # The jitter keeps trials that failed together from returning together. It decides no result.
        wait = max(error.retry_after or 0, FIRST_BACKOFF_SEC * 2 ** (tried - 1) * random.uniform(0.5, 1))
        if error.cause is not Cause.PASSING or tried == TRIES or wait > LONGEST_WAIT_SEC:
            outcome = _AGENTS_DOING.get(error.cause, Outcome.INFRASTRUCTURE_ERROR)
            raise Ended(outcome, error.message, stops_run=error.cause is Cause.MISCONFIGURED)
        self._clock.give_back(seconds)
        with self._clock.paused():
            await asyncio.sleep(wait)
        self._emit(Waited(agent=self._agent, on="backoff", seconds=wait))
