"""The floor's bare loop, with its commands in Shaketable's sandbox and under its audit.

It has no gateway, record, budget, snapshot, grading or report, so no tuning of those could beat it.
Arguments: the model's address, agents, turns.
"""

import asyncio
import sys
from pathlib import Path

from floor import run_agents

from shaketable.sandbox.audit.process import open_audit
from shaketable.sandbox.bubblewrap.build import build
from shaketable.sandbox.bubblewrap.hiding import hidden_paths
from shaketable.sandbox.bubblewrap.sandbox import BubblewrapEnvironment
from shaketable.sandbox.machine import trial_limits
from shaketable.tasks.dockerfile import recipe_for
from shaketable.tasks.loading import load_task

TASK = Path("../task").resolve()


async def main(url: str, agents: int, turns: int) -> None:
    task = load_task(TASK)
    recipe, hidden, limits = recipe_for(task, seed=0), hidden_paths([TASK]), trial_limits(task, agents)
    image = (await build(recipe, hidden, {}, lambda: None)).image
    environment = BubblewrapEnvironment(image, limits, hidden, recipe.env, recipe.workdir)
    async with environment.start(network=False) as sandbox, open_audit(Path("audit"), agents) as audit:
        await sandbox.attach_audit(audit.control_socket.fileno(), 0)
        views = [sandbox.view_for(agent, lambda _: None) for agent in range(agents)]

        async def run(agent: int, command: str) -> str:
            return (await views[agent].run(command, timeout_sec=600)).output

        await run_agents(run, url, agents, turns)
        await sandbox.stop()
        if (events := (await audit.close()).events) != agents * turns:
            sys.exit(f"The audit has {events:,} of {agents * turns:,} writes.")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
