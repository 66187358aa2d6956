"""When one agent's `stale_file` faults have the old copies in place."""

from collections.abc import AsyncIterator, Callable, Set
from contextlib import asynccontextmanager
from dataclasses import replace

from shaketable.core.agent import Assignment
from shaketable.core.events import Change
from shaketable.faults.swap import Swap
from shaketable.gateway.watched import Watched


class Staleness:
    """A fault waits for a turn that reads an old copy, since few do. Between turns the truth is back."""

    def __init__(self, deliver: Callable[[Watched, Change], None]) -> None:
        self._deliver = deliver
        self._swap: Swap | None = None
        self._waiting: Watched | None = None
        self._turn: list[Watched] = []

    @property
    def possible(self) -> bool:
        return self._swap is not None

    @asynccontextmanager
    async def during(self, assignment: Assignment) -> AsyncIterator[None]:
        copies = assignment.old_copies
        self._swap = Swap(assignment.sandbox, copies) if copies and copies.files else None
        try:
            yield
        finally:
            await self.end_turn(frozenset())
            self._swap = self._waiting = None

    async def begin_turn(self, turn: list[Watched]) -> None:
        self._waiting = self._waiting or next((w for w in turn if w.fault and w.fault.site == "file"), None)
        verbs = {watched.action.verb for watched in turn if watched.action}
        # A harness's own editor would write the old content back, or refuse a sound edit.
        if self._swap and self._waiting and verbs and "write" not in verbs and not self._turn:
            self._turn = turn
            await self._swap.put_in()

    async def end_turn(self, calls_out: Set[str]) -> list[Watched]:
        """The call that read an old copy, if any. A subagent's request ends no turn but its own."""
        if not self._swap or not self._turn or any(w.action and w.call.id in calls_out for w in self._turn):
            return []
        turn, self._turn = self._turn, []
        if not (await self._swap.take_out() and self._waiting):
            return []
        reader, self._waiting = _reader(turn, self._waiting), None
        self._deliver(reader, "read")
        return [reader]


def _reader(turn: list[Watched], waiting: Watched) -> Watched:
    """The fault goes down against the turn that met it."""
    if waiting in turn:
        return waiting
    return replace(next(w for w in turn if w.action), fault=waiting.fault, continues=False, delivered=False)
