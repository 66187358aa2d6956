"""The gateway, cut in two. Only the driver's half can reach a model, so only the driver can spend."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from shaketable.budget.allowance import Allowance
from shaketable.cluster.link import Link
from shaketable.cluster.messages import Call, Sent, Waiting
from shaketable.core.clock import Clock
from shaketable.core.events import Emit
from shaketable.core.model import Model, Reply
from shaketable.faults.schedule import Kinds
from shaketable.gateway.caller import Caller
from shaketable.gateway.gateway import Gateway
from shaketable.gateway.stage import Request, Send


class WorkerHalf(Gateway):
    """For one attempt: every stage down to the retries."""

    def __init__(self, link: Link, kinds: Kinds) -> None:
        super().__init__({}, kinds)
        self._link = link
        self._numbers = itertools.count()
        self._on_sent: dict[int, Callable[[], None]] = {}
        self._clocks: dict[int, Clock] = {}
        self._pauses: dict[int, list[AbstractContextManager[None]]] = {}

    def outlet(self, model: Model, caller: Caller, allowance: Allowance | None) -> Send:
        self._clocks[caller.agent], self._pauses[caller.agent] = caller.clock, []

        async def send(request: Request) -> Reply:
            number = next(self._numbers)
            self._on_sent[number] = request.on_sent
            try:
                call = Call(number, model, caller.agent, request.strand, request.body, request.forwarded)
                return await self._link.ask(call)
            finally:
                del self._on_sent[number]

        return send

    def hear(self, news: object) -> None:
        match news:
            case Sent(call) if call in self._on_sent:
                self._on_sent[call]()
            case Waiting(agent, True):
                self._pauses[agent].append(pause := self._clocks[agent].paused())
                pause.__enter__()
            case Waiting(agent, False) if self._pauses.get(agent):
                self._pauses[agent].pop().__exit__(None, None, None)


class DriverHalf:
    """For one attempt: slots, the budget and the provider."""

    def __init__(self, link: Link, gateway: Gateway, allowance: Allowance | None, emit: Emit) -> None:
        self._link = link
        self._gateway = gateway
        self._allowance = allowance
        self._emit = emit
        self._outlets: dict[int, Send] = {}

    async def answer(self, call: Call) -> Reply:
        if call.agent not in self._outlets:
            caller = Caller(call.agent, _FarClock(self._link, call.agent), self._emit)
            self._outlets[call.agent] = self._gateway.outlet(call.model, caller, self._allowance)
        request = Request(
            call.body,
            lambda: self._link.tell(Sent(call.number)),
            agent=call.agent,
            strand=call.strand,
            forwarded=call.forwarded,
        )
        return await self._outlets[call.agent](request)


class _FarClock(Clock):
    """Stops the real one, which is on the worker."""

    def __init__(self, link: Link, agent: int) -> None:
        super().__init__(pauses=False)
        self._link, self._agent = link, agent

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._link.tell(Waiting(self._agent, began=True))
        try:
            yield
        finally:
            self._link.tell(Waiting(self._agent, began=False))
