"""The same work under Inspect AI: a sample for each agent, every limit raised, and no live log or display.

Its commands run on the host, in one folder, with no sandbox. Arguments: the model's address, agents, turns.
"""

import sys

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.model import get_model
from inspect_ai.solver import solver, use_tools
from inspect_ai.tool import tool
from inspect_ai.util import subprocess

URL, AGENTS, TURNS = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])


@tool
def bash():
    async def execute(command: str) -> str:
        """Run a command.

        Args:
            command: What bash is to run.
        """
        return (await subprocess(["/bin/bash", "-c", command])).stdout

    return execute


@solver
def take_turns():
    async def solve(state, generate):
        for _ in range(TURNS):
            state = await generate(state, tool_calls="single")
        return state

    return solve


(log,) = inspect_ai.eval(
    inspect_ai.Task([Sample("Take notes.") for _ in range(AGENTS)], solver=[use_tools(bash()), take_turns()]),
    model=get_model("openai-api/loopback/loopback", base_url=URL, api_key="none"),
    max_samples=AGENTS,
    max_connections=AGENTS,
    max_subprocesses=AGENTS,
    log_realtime=False,
    display="none",
    log_dir="logs",
)
sys.exit(0 if log.status == "success" else f"Inspect AI ended with {log.status}: {log.error}")
