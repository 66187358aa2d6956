"""When a fault fires: a pure function of seed, task, repeat, agent and call index."""

import math
from dataclasses import dataclass

from shaketable.core.fault import Fault, Profile
from shaketable.core.hashing import Draws
from shaketable.faults.catalogue import KINDS


@dataclass(frozen=True)
class Schedule:
    profile: Profile
    seed: int
    task: str
    repeat: int
    agent: int

    def fault_at(self, eligible_call: int) -> Fault | None:
        """No draw depends on the rate, so a milder profile's faults are a subset of a harsher one's."""
        draws = Draws(("fault", self.seed, self.task, self.repeat, self.agent, eligible_call))
        if draws.uniform("fires") >= self.profile.rate:
            return None
        # Each kind runs a race of its own, so adding or removing one never swaps two others.
        weights = self.profile.weights
        kind = min(weights, key=lambda name: -math.log(draws.uniform(f"kind {name}")) / weights[name])
        return KINDS[kind](draws)
