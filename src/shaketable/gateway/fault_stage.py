"""Faults enter here: each call is seen before it runs, and each result before the model reads it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from pydantic_core import to_json

from shaketable.core.agent import Assignment
from shaketable.core.base import Json
from shaketable.core.dialect import Dialect
from shaketable.core.errors import MalformedRequest
from shaketable.core.events import ApiFaulted, Change, Emit, FaultDelivered, Reacted, ToolCalled, ToolReturned
from shaketable.core.fault import Injected
from shaketable.core.model import Forwarded, RawResult, Reply, ToolCall
from shaketable.faults.dealer import Dealer, Dealt, is_retry
from shaketable.faults.schedule import Schedule
from shaketable.gateway.stage import Request, Send, shared_start
from shaketable.gateway.staleness import Staleness
from shaketable.gateway.strands import Strands
from shaketable.gateway.watched import Watched
from shaketable.wire.resent import BodyEncoder
from shaketable.wire.tools.form import Forms


@dataclass
class _Told:
    sent: list[Json]  # by the harness
    known: list[Json]  # to the model
    differs: bool = False
    carried: list[Watched] = field(default_factory=list)  # faulted calls that the model is about to read of
    shown: list[Watched] = field(default_factory=list)  # those of them whose results we changed


class FaultStage:
    def __init__(self, send: Send, dialect: Dialect, forms: Forms, schedule: Schedule, emit: Emit) -> None:
        self._send = send
        self._dialect = dialect
        self._forms = forms
        self._emit = emit
        self._agent = schedule.agent
        self._dealer = Dealer(schedule)
        self._strands = Strands()
        self._encode = BodyEncoder(dialect.history_key)
        self._stale = Staleness(self._deliver)
        self._calls: dict[str, Watched] = {}
        self._out: set[str] = set()  # calls whose results have yet to come
        self._unread: dict[str, Watched] = {}  # faulted calls whose results the model has yet to answer
        self._told: dict[str, _Told] = {}  # the last request that was answered, by strand

    @asynccontextmanager
    async def episode(self, assignment: Assignment) -> AsyncIterator[None]:
        async with self._stale.during(assignment):
            yield

    async def complete(self, body: Json, forwarded: Forwarded | None = None) -> Reply:
        history = body[self._dialect.history_key]
        strand = self._strands.name(forwarded.conversation if forwarded else "", history)
        told = self._as_the_model_knows_it(history, strand)
        body = {**body, self._dialect.history_key: told.known} if told.differs else body
        told.carried += await self._stale.end_turn(self._out)
        if fault := self._dealer.for_model_call(strand):
            self._emit(ApiFaulted(agent=self._agent, kind=fault.kind))
            raise Injected(fault)

        def on_sent() -> None:
            for watched in told.shown:
                self._deliver(watched, "shown")

        # Our own agents come by the thousand, and can't each keep a second copy of their history.
        encode = self._encode if forwarded else to_json
        reply = await self._send(
            Request(body, on_sent, agent=self._agent, strand=strand, forwarded=forwarded, encode=encode)
        )
        self._told[strand] = told
        turn: list[Watched] = []
        items = self._dialect.map_calls(reply.items, partial(self._arm, strand, turn))
        self._note_reactions(told.carried, turn)
        await self._hold_up(turn)
        await self._stale.begin_turn(turn)
        return reply if items == reply.items else replace(reply, items=items, raw=None)

    def hang_up(self, body: Json) -> None:
        self._as_the_model_knows_it(body[self._dialect.history_key], "")

    def _arm(self, strand: str, turn: list[Watched], call: ToolCall) -> ToolCall:
        if not call.id or call.id in self._calls:
            # Some servers give no id, or the same one each turn. Nine letters and digits suit them all.
            call = replace(call, id=f"c{len(self._calls):08d}")
        form = self._forms.get(call.name)
        action, dealt = form.action(call) if form else None, Dealt()
        if action:
            dealt = self._dealer.for_tool_call(action, strand, has_stale_files=self._stale.possible)
        else:
            self._strands.note(call, strand)
        self._calls[call.id] = watched = Watched(
            call, form if action else None, action, dealt.fault, dealt.continues
        )
        turn.append(watched)
        self._out.add(call.id)
        self._emit(
            ToolCalled(
                agent=self._agent,
                call=call.id,
                tool=call.name,
                input=action.text if action and action.verb == "shell" else call.arguments,
                eligible=action is not None,
                exposed=dealt.exposed,
                fault=dealt.fault.kind if dealt.fault else None,
                continues=dealt.continues,
            )
        )
        return watched.for_the_harness()

    async def _hold_up(self, turn: list[Watched]) -> None:
        for watched in turn:
            if watched.fault and (seconds := watched.fault.delay_sec()):
                self._deliver(watched, "ran")
                await asyncio.sleep(seconds)

    def _as_the_model_knows_it(self, history: list[Json], strand: str) -> _Told:
        """Histories are sent again on each turn, so only what is new is looked at."""
        before = self._told.get(strand) or _Told([], [])
        kept = shared_start(before.sent, history)
        told = _Told(history, before.known[:kept], before.differs)

        def show(call: str, true: RawResult) -> RawResult:
            watched = self._calls.get(call)
            if watched is None:
                return true
            result = watched.shown(true)
            if call in self._out:
                self._note_return(watched, true, result)
            if call in self._unread:
                told.carried.append(watched)
                told.shown += [watched] if result != true and not watched.altered else []
            return result

        try:
            new = self._dialect.map_results(self._dialect.map_calls(history[kept:], self._restore), show)
        except (LookupError, TypeError, AttributeError) as error:
            raise MalformedRequest(f"A message is malformed: {error!r}") from None
        told.known += new
        told.differs = told.differs or new != history[kept:]
        return told

    def _restore(self, call: ToolCall) -> ToolCall:
        watched = self._calls.get(call.id)
        return watched.call if watched and watched.altered else call

    def _note_return(self, watched: Watched, true: RawResult, result: RawResult) -> None:
        call, fault = watched.call.id, watched.fault
        self._out.remove(call)
        shown = None if result == true else result.text
        self._emit(
            ToolReturned(agent=self._agent, call=call, true=true.text, shown=shown, gist=watched.gist(result))
        )
        if fault:
            self._unread[call] = watched
        if fault and watched.altered and watched.changed_the_world(true):
            self._deliver(watched, "ran")

    def _deliver(self, watched: Watched, changed: Change) -> None:
        if watched.fault and not watched.delivered:
            watched.delivered = True
            kind, continues = watched.fault.kind, watched.continues
            self._emit(
                FaultDelivered(
                    agent=self._agent, call=watched.call.id, kind=kind, changed=changed, continues=continues
                )
            )

    def _note_reactions(self, carried: list[Watched], turn: list[Watched]) -> None:
        for watched in carried:
            self._unread.pop(watched.call.id, None)
            if watched.delivered and not (watched.continues or watched.answered):
                watched.answered = True
                assert watched.action and watched.fault
                repeated = any(later.action and is_retry(watched.action, later.action) for later in turn)
                self._emit(
                    Reacted(
                        agent=self._agent,
                        call=watched.call.id,
                        kind=watched.fault.kind,
                        next="repeated" if repeated else "other" if turn else "stopped",
                    )
                )
