"""How our own agents meet an injected fault of the model's API."""

import asyncio

from shaketable.core.agent import Line
from shaketable.core.base import Json
from shaketable.core.fault import Injected
from shaketable.core.model import Reply

BACKOFF_SEC = 1.0


async def patiently(line: Line, body: Json) -> Reply:
    """Wait on the agent's own clock, and ask again. The gateway injects only a few faults in a row."""
    while True:
        try:
            return await line.complete(body)
        except Injected:
            await asyncio.sleep(BACKOFF_SEC)
