"""How much of a node a trial takes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from shaketable.core.errors import ShaketableError
from shaketable.core.settings import Settings
from shaketable.core.task import Task
from shaketable.sandbox.limits import DEFAULT_MEMORY_MB

_FEWEST_CPUS = 0.01


@dataclass(frozen=True, order=True)
class Size:
    cpus: float
    memory_mb: int

    def times_in(self, node: "Size") -> int:
        return min(int(round(node.cpus / self.cpus, 6)), node.memory_mb // self.memory_mb)

    def __str__(self) -> str:
        return f"{self.cpus:g} CPU and {self.memory_mb:,} MB"


def demand(task: Task, settings: Settings, nodes: Sequence[Size]) -> Size:
    """What the task declares, for each sandbox. A team that comes to more than a node takes a whole one."""
    # A separate verifier runs after the agents, on the same node.
    places = [task, *(episode.separate.setting for episode in task.episodes if episode.separate)]
    one = Size(
        _rounded(max(place.cpus or 1 for place in places)),
        max(place.memory_mb or DEFAULT_MEMORY_MB for place in places),
    )
    fitting = [node for node in nodes if one.times_in(node)]
    if not fitting:
        has = f"The largest has {max(nodes)}." if nodes else "No node is alive."
        raise ShaketableError(
            f"The task {task.name} takes {one}, which no node of the cluster has. {has} Add a node, or set"
            " cpus and memory_mb under [environment] in its task.toml."
        )
    cpus = max(one.cpus, _rounded((task.cpus or 1) * settings.workspaces))
    sandboxes = settings.workspaces * (1 + len(task.services))
    memory_mb = max(one.memory_mb, (task.memory_mb or DEFAULT_MEMORY_MB) * sandboxes)
    shares = (Size(min(cpus, node.cpus), min(memory_mb, node.memory_mb)) for node in fitting)
    return max(shares)


def _rounded(cpus: float) -> float:
    """Ray deals in fractions only below one."""
    return math.ceil(cpus) if cpus > 1 else max(_FEWEST_CPUS, round(cpus, 2))
