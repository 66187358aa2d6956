"""Run a program that has its own agent loop, with the gateway as its only way to a model."""

import asyncio
import math
import shlex
from typing import TYPE_CHECKING

from shaketable.agents.harnesses import Launch, launch_of
from shaketable.core.agent import Assignment, Seat
from shaketable.core.errors import Ended, NeverStarted
from shaketable.core.events import CommandRan
from shaketable.core.outcome import Outcome
from shaketable.core.sandbox import Completed

if TYPE_CHECKING:
    from shaketable.agents.front_door import FrontDoor


class Outside:
    def __init__(self, seat: Seat) -> None:
        assert seat.line and seat.model
        self._seat, self._line, self._model = seat, seat.line, seat.model

    async def work(self, assignment: Assignment) -> None:
        from shaketable.agents.front_door import FrontDoor  # slow to import

        door = FrontDoor(self._seat, self._line, self._model)
        async with door.open(assignment.sandbox) as address:
            launch = launch_of(self._seat, self._model, address)
            running = asyncio.create_task(self._run(launch, assignment))
            try:
                await asyncio.wait((running, door.ending), return_when=asyncio.FIRST_COMPLETED)
            finally:
                running.cancel()
                await asyncio.wait([running])
        if door.ending.done():
            raise door.ending.result()
        done = running.result()
        self._seat.emit(CommandRan.of(self._seat.index, launch.command, done, with_output=True))
        if ending := _ending(done, door):
            raise ending

    async def _run(self, launch: Launch, assignment: Assignment) -> Completed:
        # The task comes on standard input, where neither its length nor `pkill -f` can do harm.
        task = shlex.quote(assignment.instruction.removesuffix("\n").replace("\0", ""))
        home = '{ mkdir -p "$HOME" 2>/dev/null || HOME=$(mktemp -d); }'  # /home is closed to an ordinary user
        script = f"{home} && exec <<< {task} && exec bash -c {shlex.quote(launch.command)}"
        return await assignment.sandbox.run(script, timeout_sec=math.inf, env=launch.env)


def _ending(done: Completed, door: "FrontDoor") -> Ended | None:
    if door.setback:
        return door.setback
    said = f"exited with status {done.exit_code}: {done.output.strip()[-600:]}"
    if not door.answered:
        return NeverStarted(f"The agent never reached its model, and {said}")
    if done.killed_for:
        return Ended(Outcome.LIMIT, f"went over the limit on {done.killed_for}")
    return Ended(Outcome.INVALID_OUTPUT, said) if done.exit_code else None
