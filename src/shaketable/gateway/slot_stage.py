"""Hold each model to its limit of calls at a time."""

import asyncio
from dataclasses import dataclass

from shaketable.core.model import Reply
from shaketable.gateway.caller import Caller
from shaketable.gateway.stage import Request, Send


@dataclass(frozen=True)
class SlotStage:
    send: Send
    slots: asyncio.Semaphore
    caller: Caller

    async def __call__(self, request: Request) -> Reply:
        with self.caller.waiting("model"):
            await self.slots.acquire()
        try:
            return await self.send(request)
        finally:
            self.slots.release()
