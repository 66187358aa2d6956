"""Requests to process 1, any number at a time."""

import asyncio
import itertools
import marshal
import socket
from contextlib import suppress
from dataclasses import dataclass

from shaketable.core.errors import SandboxError
from shaketable.sandbox.guest.protocol import ANSWER, FAILED, REQUEST

_LARGEST_ANSWER = 1 << 20


@dataclass(frozen=True)
class Answer:
    number: int
    reason: int
    total: int
    ran_ms: int
    data: bytes


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writer = writer
        self._ids = itertools.count()
        self._waiting: dict[int, asyncio.Future[Answer | None]] = {}
        self._listener = asyncio.create_task(self._listen(reader))

    @classmethod
    async def open(cls, connection: socket.socket) -> "Channel":
        return cls(*await asyncio.open_unix_connection(sock=connection))

    async def ask(self, operation: str, **arguments: object) -> Answer:
        answer = None
        if not self._listener.done():
            request = next(self._ids)
            self._waiting[request] = asyncio.get_running_loop().create_future()
            self._send(request, operation, arguments)
            try:
                answer = await self._waiting[request]
            except asyncio.CancelledError:
                # Or a command would go on working after its agent's time is up.
                if not self._listener.done() and not self._writer.is_closing():
                    self._send(next(self._ids), "abandon", {"abandoned": request})
                raise
            finally:
                del self._waiting[request]
        if answer is None:
            raise SandboxError("the sandbox ended by itself")
        if answer.reason == FAILED:
            raise SandboxError(answer.data.decode(errors="replace"))
        return answer

    def close(self) -> None:
        self._writer.close()

    def _send(self, request: int, operation: str, arguments: dict[str, object]) -> None:
        body = marshal.dumps((request, operation, arguments))
        self._writer.write(REQUEST.pack(len(body)) + body)

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        with suppress(asyncio.IncompleteReadError, OSError):
            while True:
                request, number, reason, total, ran_ms, size = ANSWER.unpack(
                    await reader.readexactly(ANSWER.size)
                )
                if size > _LARGEST_ANSWER:
                    break
                self._deliver(request, Answer(number, reason, total, ran_ms, await reader.readexactly(size)))
        for request in self._waiting:
            self._deliver(request, None)

    def _deliver(self, request: int, answer: Answer | None) -> None:
        if (future := self._waiting.get(request)) and not future.done():
            future.set_result(answer)
