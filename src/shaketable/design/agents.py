"""The agents that conditions name, and whether each can talk to its model."""

import re
from pathlib import Path

from shaketable.core.harness import CLI_APIS, Harness
from shaketable.core.model import Api, Model
from shaketable.core.settings import BUILT_IN_AGENTS
from shaketable.design.conditions import Cell
from shaketable.support.spelling import suggest
from shaketable.support.userfile import Mistake
from shaketable.wire.tools.templated import PLACEHOLDER

_FOR_THE_CLIS = ("version", "flags", "env")


def harnesses_in_use(cells: list[Cell], tables: dict[str, Harness], file: Path) -> dict[str, Harness]:
    for name, table in tables.items():
        _check_table(name, table, file)
    known = [*BUILT_IN_AGENTS, *tables]
    for cell in cells:
        settings = cell.condition.settings
        if settings.agent not in known:
            problem = f"no agent is named '{settings.agent:.100}'. {suggest(settings.agent, known)}"
            raise Mistake(file, cell.key_of("agent"), problem)
        for name in () if settings.agent in CLI_APIS else _FOR_THE_CLIS:
            if getattr(settings.agent_args, name):
                problem = (
                    f"is for {' and '.join(CLI_APIS)}, and '{cell.condition.name}' has {settings.agent}."
                )
                raise Mistake(file, cell.key_of(f"agent_args.{name}"), problem)
        if settings.agent in tables and settings.agent_args.system_prompt is not None:
            problem = f"can't reach {settings.agent}. Put it in that agent's command."
            raise Mistake(file, cell.key_of("agent_args.system_prompt"), problem)
        _check_variables(settings.agent_args.env, file, cell.key_of("agent_args.env"))
    used = {cell.condition.settings.agent for cell in cells}
    return {name: table for name, table in tables.items() if name in used}


def check_they_can_talk(cell: Cell, api: Api | None, model: Model, file: Path) -> None:
    """`api` is what an outside agent speaks."""
    settings = cell.condition.settings
    if api is None:
        return
    if model.scripted or model.tool_calls == "text":
        problem = (
            f"{settings.model} works only with built-in agents, and {settings.agent} has tools of its own."
        )
        raise Mistake(file, cell.key_of("model"), problem)
    if api not in (model.api, *model.other_apis):
        problem = f"{settings.agent} speaks {api}, and {settings.model} speaks {model.api}."
        raise Mistake(file, cell.key_of("model"), f"{problem} OpenRouter speaks all three APIs.")


def _check_table(name: str, table: Harness, file: Path) -> None:
    key = f"agents.{name}"
    if name in BUILT_IN_AGENTS:
        raise Mistake(file, key, "is built in. Give yours another name.")
    fields = PLACEHOLDER.findall(table.result)
    if fields.count("exit_code") > 1 or fields.count("output") + fields.count("output_json") != 1:
        raise Mistake(
            file, f"{key}.result", "needs {output} or {output_json} once, and may hold {exit_code} once."
        )
    if not table.command.strip() or "\0" in table.command:
        raise Mistake(file, f"{key}.command", "should be a shell command.")
    _check_variables(table.env, file, f"{key}.env")


def _check_variables(env: dict[str, str], file: Path, key: str) -> None:
    for name, value in env.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or "\0" in value:
            raise Mistake(file, key, f"{name!r:.100} can't be a variable.")
