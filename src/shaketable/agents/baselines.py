"""Two agents that call no model. A fit task passes under one and fails under the other."""

import math
from dataclasses import dataclass

from shaketable.core.agent import Assignment, Seat
from shaketable.core.events import CommandRan

_SOLVE = "/solution/solve.sh"


@dataclass(frozen=True)
class Oracle:
    """Runs the task's own solution."""

    seat: Seat

    async def work(self, assignment: Assignment) -> None:
        private = {"/solution": await assignment.sandbox.folder(assignment.solution)}
        done = await assignment.sandbox.run(
            _SOLVE, timeout_sec=math.inf, env=assignment.solution_env, private=private
        )
        self.seat.emit(CommandRan.of(self.seat.index, _SOLVE, done, with_output=True))


@dataclass(frozen=True)
class Nop:
    """Does nothing."""

    seat: Seat

    async def work(self, assignment: Assignment) -> None:
        return
