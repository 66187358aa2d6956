"""Warn of a profile that can't touch its agent or its tasks."""

from collections.abc import Iterator

from shaketable.core.plan import Plan
from shaketable.core.task import Task
from shaketable.faults.schedule import Kinds
from shaketable.wire.tools.registry import forms_of


def reach_notices(plan: Plan, tasks: dict[str, Task], kinds: Kinds) -> Iterator[str]:
    modelled = (c.settings for c in plan.conditions if c.settings.calls_a_model)
    for agent, name in dict.fromkeys((settings.agent, settings.faults) for settings in modelled):
        profile, tools = plan.profiles[name], forms_of(agent, plan.agents.get(agent))
        sites = {kinds[kind].site for kind in profile.weights} - {"model_api"}
        if not (profile.rate and sites):
            continue
        if not tools:
            yield f"The {agent} agent has no tool that can be faulted, so {name} can't reach its calls."
        elif profile.tools and set(map(str.lower, profile.tools)).isdisjoint(map(str.lower, tools)):
            yield f"profiles.{name}.tools names none of the {agent} agent's: {', '.join(tools)}."
        if sites == {"file"} and not any(task.stale_files for task in tasks.values()):
            yield f"No task names stale_files, so {name} can't fire."
