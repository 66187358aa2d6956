"""Faults enter here: each call is seen before it runs, and each result before the model reads it."""

from dataclasses import dataclass, replace

from shaketable.core.base import Json
from shaketable.core.dialect import Dialect
from shaketable.core.events import Emit, FaultDelivered, ToolCalled, ToolReturned
from shaketable.core.fault import Fault
from shaketable.core.model import Reply, ToolCall
from shaketable.faults.schedule import Schedule
from shaketable.gateway.stage import Request, Send
from shaketable.wire import bash_tool


@dataclass
class _Watched:
    fault: Fault | None
    original: ToolCall | None = None  # set when something else ran in its place
    returned: bool = False
    shown: str | None = None


class FaultStage:
    def __init__(self, send: Send, dialect: Dialect, schedule: Schedule, emit: Emit) -> None:
        self._send = send
        self._dialect = dialect
        self._schedule = schedule
        self._emit = emit
        self._agent = schedule.agent
        self._eligible = 0
        self._calls: dict[str, _Watched] = {}
        self._unsent: dict[str, str] = {}  # altered results that the model has yet to get, with their kinds

    async def complete(self, body: Json) -> Reply:
        reply = await self._send(Request(self._as_the_model_knows_it(body), self._mark_sent))
        return replace(reply, items=self._dialect.map_calls(reply.items, self._arm))

    def hang_up(self, body: Json) -> None:
        self._as_the_model_knows_it(body)
        self._unsent.clear()

    def _as_the_model_knows_it(self, body: Json) -> Json:
        """The same change on every request, so the model never sees its own past shift."""
        key = self._dialect.history_key
        restored = self._dialect.map_calls(body[key], self._restore)
        return {**body, key: self._dialect.map_results(restored, self._show)}

    def _arm(self, call: ToolCall) -> ToolCall:
        if not call.id or call.id in self._calls:
            # Some servers give no id, or the same one each turn. Nine letters and digits suit them all.
            call = replace(call, id=f"c{len(self._calls):08d}")
        command = bash_tool.command_of(call)
        fault = None
        if command is not None:
            fault = self._schedule.fault_at(self._eligible)
            self._eligible += 1
        self._calls[call.id] = watched = _Watched(fault)
        self._emit(
            ToolCalled(
                agent=self._agent,
                call=call.id,
                tool=call.name,
                input=call.arguments if command is None else command,
                eligible=command is not None,
                fault=fault.kind if fault else None,
            )
        )
        if fault is None or command is None or (instead := fault.command(command)) == command:
            return call
        watched.original = call
        return bash_tool.with_command(call, instead)

    def _restore(self, call: ToolCall) -> ToolCall:
        watched = self._calls.get(call.id)
        return watched.original if watched and watched.original else call

    def _show(self, call: str, true: str) -> str:
        watched = self._calls.get(call)
        if watched is None:
            return true
        if not watched.returned:
            watched.returned = True
            fault = watched.fault
            if fault and (shown := bash_tool.write_result(fault.result(bash_tool.read_result(true)))) != true:
                watched.shown = shown
            self._emit(ToolReturned(agent=self._agent, call=call, true=true, shown=watched.shown))
            if fault and watched.original:
                self._emit(FaultDelivered(agent=self._agent, call=call, kind=fault.kind, changed="ran"))
            elif fault and watched.shown is not None:
                self._unsent[call] = fault.kind
        return true if watched.shown is None else watched.shown

    def _mark_sent(self) -> None:
        for call, kind in self._unsent.items():
            self._emit(FaultDelivered(agent=self._agent, call=call, kind=kind, changed="shown"))
        self._unsent.clear()
