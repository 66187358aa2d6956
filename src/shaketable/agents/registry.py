"""Each agent, by the name that experiment files use."""

from collections.abc import Callable

from shaketable.agents.baselines import Nop, Oracle
from shaketable.agents.shell import Shell
from shaketable.core.agent import Agent, Seat

AGENTS: dict[str, Callable[[Seat], Agent]] = {"shell": Shell, "oracle": Oracle, "nop": Nop}
