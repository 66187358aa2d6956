"""A short tool loop: ask the model, run its commands, and repeat until it calls no tool."""

from dataclasses import replace

from shaketable.agents.patience import patiently
from shaketable.core.agent import Assignment, Seat
from shaketable.core.base import Json
from shaketable.core.dialect import calls_in
from shaketable.core.errors import Ended
from shaketable.core.events import CommandRan
from shaketable.core.fault import ToolResult
from shaketable.core.model import ToolCall
from shaketable.core.outcome import Outcome
from shaketable.core.prompts import fill_in
from shaketable.wire import bash_tool
from shaketable.wire.dialects import DIALECTS

SYSTEM_PROMPT = (
    "You work on a Linux machine through bash. Each command starts in a new shell; files and background "
    "processes stay. Nobody is there to answer questions. Stop when the task is done."
)
MAX_TURNS = 50
MOST_MALFORMED_TURNS = 3  # in a row
_MALFORMED = 'That call could not be run. The only tool is bash, and it takes one whole "command".'
_KILLED = {
    "timeout": "it ran for more than {seconds:g} s",
    "memory": "the machine ran out of memory",
    "processes": "there were too many processes",
}


class Shell:
    def __init__(self, seat: Seat) -> None:
        assert seat.line and seat.model
        self._seat, self._line, self._model = seat, seat.line, seat.model
        self._dialect = DIALECTS[seat.model.api]
        custom = seat.settings.agent_args.system_prompt
        self._system = SYSTEM_PROMPT if custom is None else fill_in(custom, seat.settings.vars)
        self._history: list[Json] = []

    async def work(self, assignment: Assignment) -> None:
        self._history = [self._dialect.user_item(assignment.instruction)]
        try:
            await self._loop(assignment)
        finally:
            self._line.hang_up(self._request())

    async def _loop(self, assignment: Assignment) -> None:
        malformed = 0
        turns = self._seat.settings.max_turns or MAX_TURNS
        for _ in range(turns):
            reply = await patiently(self._line, self._request())
            calls = calls_in(self._dialect, reply.items)
            malformed = 0 if any(bash_tool.command_of(call) is not None for call in calls) else malformed + 1
            if reply.stop == "refusal":
                raise Ended(Outcome.REFUSAL, "the model refused")
            if reply.stop == "length" and malformed:
                raise Ended(Outcome.LIMIT, "the reply was cut at the output limit")
            if not calls:
                return
            if malformed == MOST_MALFORMED_TURNS:
                raise Ended(Outcome.INVALID_OUTPUT, f"{malformed} turns in a row held no call that could run")
            self._history += self._dialect.map_calls(reply.items, _acceptable)
            await self._answer(calls, assignment)
        raise Ended(Outcome.LIMIT, f"reached max_turns ({turns})")

    async def _answer(self, calls: list[ToolCall], assignment: Assignment) -> None:
        results = []
        try:
            for call in calls:
                command = bash_tool.command_of(call)
                results.append(
                    (call.id, _MALFORMED if command is None else await self._run(command, assignment))
                )
        finally:
            self._history += self._dialect.result_items(results)

    async def _run(self, command: str, assignment: Assignment) -> str:
        seconds = self._seat.settings.agent_args.command_timeout_sec
        done = await assignment.sandbox.run(command, timeout_sec=seconds)
        self._seat.emit(CommandRan.of(self._seat.index, command, done, with_output=False))
        note = f"\n[Killed: {_KILLED[done.killed_for].format(seconds=seconds)}.]" if done.killed_for else ""
        return bash_tool.write_result(ToolResult(done.output + note, done.exit_code))

    def _request(self) -> Json:
        settings = self._seat.settings
        return self._dialect.request(self._model, settings, self._system, self._history, [bash_tool.TOOL])


def _acceptable(call: ToolCall) -> ToolCall:
    """Servers reject a history with broken JSON in it, which would turn the model's slip into an outage."""
    if bash_tool.command_of(call) is None:
        return replace(call, name=call.name or bash_tool.TOOL.name, arguments="{}")
    return call
