"""When a fault fires: a pure function of seed, task, repeat, agent and call index."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from shaketable.core.fault import Action, Fault, Profile
from shaketable.core.hashing import Draws
from shaketable.faults.catalogue import KINDS

Kinds = Mapping[str, type[Fault]]


@dataclass(frozen=True)
class Schedule:
    profile: Profile
    seed: int
    task: str
    repeat: int
    agent: int
    kinds: Kinds = field(default_factory=lambda: KINDS)

    def kinds_for(self, action: Action, *, has_stale_files: bool) -> list[str]:
        """Empty where the profile can't touch this call."""
        profile = self.profile
        if profile.tools and action.tool.lower() not in map(str.lower, profile.tools):
            return []
        if profile.commands and not any(re.search(pattern, action.text) for pattern in profile.commands):
            return []
        suited = (name for name in profile.weights if action.verb in self.kinds[name].verbs)
        return [name for name in suited if has_stale_files or self.kinds[name].site != "file"]

    def api_kinds(self) -> list[str]:
        return [name for name in self.profile.weights if self.kinds[name].site == "model_api"]

    def fault_at(self, index: int, among: Sequence[str], strand: str = "") -> Fault | None:
        """No draw depends on the rate, so a milder profile's faults are a subset of a harsher one's.

        A strand is counted by itself: a subagent's calls, or the calls to the model.
        """
        draws = Draws(
            ("fault", self.seed, self.task, self.repeat, self.agent, index, *filter(None, [strand]))
        )
        if not among or draws.uniform("fires") >= self.profile.rate:
            return None
        # Each kind runs a race of its own, so adding or removing one never swaps two others.
        weights = self.profile.weights
        kind = min(among, key=lambda name: -math.log(draws.uniform(f"kind {name}")) / weights[name])
        return self.kinds[kind](draws=draws, **self.profile.options.get(kind, {}))
