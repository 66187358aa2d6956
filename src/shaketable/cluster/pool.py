"""Workers, which are hired when a trial waits for one and let go when none does."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, Protocol

from shaketable.cluster import messages
from shaketable.cluster.demands import Size
from shaketable.cluster.link import Link
from shaketable.cluster.worker import code_hash
from shaketable.core.base import Json
from shaketable.core.errors import ShaketableError
from shaketable.run.elsewhere import MOST_WORKERS_LOST

IDLE_SEC = 3.0  # then its share of the node is freed, for trials of another size
PATIENCE_FOR_A_NODE_SEC = 300.0
_LOOK_EVERY_SEC = 5.0
_FAREWELL_SEC = 10


class WorkerLost(Exception):
    pass


class Process(Protocol):
    """A `Worker` on some node. Every call may raise `WorkerLost`."""

    async def node(self) -> tuple[str, str]:
        """Its id and address."""

    async def code(self) -> str: ...

    async def post(self, frames: list[bytes]) -> None: ...

    async def collect(self) -> list[bytes]: ...

    def kill(self) -> None: ...


class Machines(Protocol):
    async def nodes(self) -> list[Size]: ...

    async def start(self, size: Size) -> Process:
        """It comes to life once a node has that much free."""


class Hire:
    """The driver's end of one worker."""

    node: str
    where: str
    machine: Json

    def __init__(self, process: Process, size: Size) -> None:
        self.size = size
        self.link = Link()
        self._process = process
        self._carriers: list[asyncio.Task[None]] = []

    async def begin(self, begin: messages.Begin) -> None:
        self.node, address = await self._process.node()
        self.where = f"node {self.node} ({address})"
        if await self._process.code() != code_hash():
            raise ShaketableError(f"The {self.where} has another Shaketable. Install the driver's there.")
        self._carriers = [asyncio.create_task(self._carry(one)) for one in (self._out, self._back)]
        try:
            self.machine = await self.link.ask(begin)
        except ShaketableError as error:
            raise ShaketableError(f"On {self.where}: {error}") from None

    async def dismiss(self) -> None:
        try:
            if self._carriers and not self.link.failure:
                with suppress(Exception):
                    await asyncio.wait_for(self.link.ask(messages.Leave()), _FAREWELL_SEC)
        finally:
            self._process.kill()
            for carrier in self._carriers:
                carrier.cancel()

    async def _carry(self, step: Callable[[], Awaitable[None]]) -> None:
        try:
            while True:
                await step()
        except Exception as failure:
            self.link.fail(failure)

    async def _out(self) -> None:
        # One batch at a time, since Ray keeps no order between the calls of an async actor.
        await self._process.post(await self.link.outgoing())

    async def _back(self) -> None:
        self.link.incoming(await self._process.collect())


class Pool:
    """Starting a process costs more than a short trial does, so it is kept for the next of its size."""

    def __init__(self, machines: Machines, begin: messages.Begin, notice: Callable[[str], None]) -> None:
        self._machines = machines
        self._begin = begin
        self._notice = notice
        self._idle: dict[Size, dict[Hire, asyncio.TimerHandle]] = defaultdict(dict)
        self._waiting: dict[Size, deque[asyncio.Future[Hire]]] = defaultdict(deque)
        self._hiring: dict[Size, set[asyncio.Task[None]]] = defaultdict(set)
        self._leaving: set[asyncio.Task[None]] = set()
        self._watch = asyncio.create_task(self._watch_the_nodes())

    async def take(self, size: Size) -> Hire:
        while self._idle[size]:
            hire, timer = self._idle[size].popitem()
            timer.cancel()
            if not hire.link.failure:
                return hire
            self.dismiss(hire)
        turn = asyncio.Future[Hire]()
        self._waiting[size].append(turn)
        if sum(not task.done() for task in self._hiring[size]) < len(self._waiting[size]):
            _start(self._hire(size), self._hiring[size])
        return await turn

    def give_back(self, hire: Hire) -> None:
        if hire.link.failure:
            self.dismiss(hire)
        elif turn := self._next_in_line(hire.size):
            turn.set_result(hire)
        else:
            self._idle[hire.size][hire] = asyncio.get_running_loop().call_later(IDLE_SEC, self._expire, hire)

    def dismiss(self, hire: Hire) -> None:
        _start(hire.dismiss(), self._leaving)

    async def close(self) -> None:
        hiring = [self._watch, *(task for tasks in self._hiring.values() for task in tasks)]
        for task in hiring:
            task.cancel()
        await asyncio.gather(*hiring, return_exceptions=True)
        for hire in [hire for idle in self._idle.values() for hire in idle]:
            self._expire(hire)
        await asyncio.gather(*self._leaving, return_exceptions=True)

    def _expire(self, hire: Hire) -> None:
        self._idle[hire.size].pop(hire).cancel()
        self.dismiss(hire)
        for surplus in self._hiring.pop(hire.size, ()):  # nobody is in line while a worker is idle
            surplus.cancel()

    def _next_in_line(self, size: Size) -> asyncio.Future[Hire] | None:
        while self._waiting[size]:
            if not (turn := self._waiting[size].popleft()).done():
                return turn
        return None

    def _refuse(self, size: Size, error: Exception) -> None:
        while turn := self._next_in_line(size):
            turn.set_exception(error)

    async def _hire(self, size: Size) -> None:
        for _ in range(MOST_WORKERS_LOST):
            try:
                self.give_back(await self._begun(size))
                return
            except WorkerLost as lost:
                why = str(lost)
            except Exception as error:
                self._refuse(size, error)
                return
        mend = "Every node needs the driver's Shaketable, in the Python that runs Ray."
        self._refuse(size, ShaketableError(f"No worker could be started. {mend} Ray said: {why}"))

    async def _begun(self, size: Size) -> Hire:
        hire = Hire(await self._machines.start(size), size)
        try:
            await hire.begin(self._begin)
            if hire.link.failure:
                raise hire.link.failure
        except BaseException:
            self.dismiss(hire)
            raise
        return hire

    async def _watch_the_nodes(self) -> None:
        """Ray would wait for ever for a node that fits."""
        now, since = asyncio.get_running_loop().time, dict[Size, float]()
        while True:
            await asyncio.sleep(_LOOK_EVERY_SEC)
            wanted = [size for size, line in self._waiting.items() if line]
            nodes = await self._machines.nodes() if wanted else []
            homeless = [size for size in wanted if not any(map(size.times_in, nodes))]
            for size in homeless:
                problem = f"No node with {size} is left."
                if size not in since:
                    self._notice(f"{problem} Waiting {PATIENCE_FOR_A_NODE_SEC:g} s for one to join.")
                elif now() - since[size] >= PATIENCE_FOR_A_NODE_SEC:
                    self._refuse(size, ShaketableError(problem))
            since = {size: since.get(size, now()) for size in homeless}


def _start(work: Coroutine[Any, Any, None], among: set[asyncio.Task[None]]) -> None:
    among.add(task := asyncio.create_task(work))
    task.add_done_callback(among.discard)
