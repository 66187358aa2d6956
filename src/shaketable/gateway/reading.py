"""Read one HTTP response, streamed or not, as far as it goes."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

import aiohttp

from shaketable.core.dialect import Assembly
from shaketable.wire.sse import SseParser

MAX_REPLY_BYTES = 32 << 20
# Each token of a stream comes in an envelope of some 300 bytes, which is not kept.
STREAM_OVERHEAD = 8
WAIT_AFTER_ERROR_SEC = 2  # for the usage that can follow an error in a stream
_AN_ID = re.compile(r"[\w.:-]{1,200}", re.ASCII)


class TooLarge(Exception):
    pass


class Reading:
    """`text` is the body in its unstreamed form. `broken` says why it isn't whole, if it isn't."""

    def __init__(
        self, response: aiohttp.ClientResponse, on_id: Callable[[str], None], *, keep: bool = False
    ) -> None:
        self.kept: list[bytes] | None = [] if keep else None
        self.text = ""
        self.broken: str | None = None
        self.bad_event = ""
        self.generation: str | None = None
        self._response = response
        self._on_id = on_id
        self.note_id(response.headers.get("X-Generation-Id"))

    def note_id(self, found: object) -> None:
        if self.generation is None and isinstance(found, str) and _AN_ID.fullmatch(found):
            self.generation = found
            self._on_id(found)

    async def read_whole(self) -> None:
        content = b"".join([chunk async for chunk in self._chunks(MAX_REPLY_BYTES)])
        self.text = content.decode(errors="replace")

    async def read_stream(self, assembly: Assembly) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as patience:
                await self._assemble(assembly, patience)
        if not assembly.ended:
            self.broken = self.broken or "the stream ended before its end marker"
        try:
            self.text = json.dumps(assembly.body(), ensure_ascii=False)
        except ValueError as error:
            self.broken = str(error)
        if len(self.text) > MAX_REPLY_BYTES:
            raise TooLarge

    async def _assemble(self, assembly: Assembly, patience: asyncio.Timeout) -> None:
        parser = SseParser()
        async for chunk in self._chunks(MAX_REPLY_BYTES * STREAM_OVERHEAD):
            for event in parser.feed(chunk):
                try:
                    assembly.add(event.data)
                except ValueError as error:
                    self.broken, self.bad_event = f"an event can't be used ({error})", event.data
                    return
                self.note_id(assembly.id)
            if assembly.ended:
                return
            if assembly.failed and patience.when() is None:
                patience.reschedule(asyncio.get_running_loop().time() + WAIT_AFTER_ERROR_SEC)
        for event in parser.close():
            with suppress(ValueError):
                assembly.add(event.data)

    async def _chunks(self, most: int) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._response.content.iter_any():
                if (most := most - len(chunk)) < 0:
                    raise TooLarge
                if self.kept is not None:
                    self.kept.append(chunk)
                yield chunk
        except (aiohttp.ClientError, TimeoutError) as error:
            self.broken = f"the connection failed ({type(error).__name__})"
