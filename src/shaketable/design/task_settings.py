"""Settings that name something of a task's."""

from pathlib import Path

from shaketable.core.task import Task
from shaketable.design.conditions import Cell
from shaketable.support.spelling import suggest
from shaketable.support.userfile import Mistake


def check_task_settings(cells: list[Cell], tasks: dict[str, Task], file: Path) -> None:
    args = {name for task in tasks.values() for name in task.build_args}
    args -= {task.seed_arg for task in tasks.values()}
    for cell in cells:
        settings = cell.condition.settings
        for name in settings.task_args.keys() - args:
            problem = f"no task's Dockerfile has this ARG, other than for the seed. {suggest(name, args)}"
            raise Mistake(file, cell.key_of(f"task_args.{name}"), problem)
        if (attempt := settings.agent_args.attempt) is None:
            continue
        key = cell.key_of("agent_args.attempt")
        if settings.agent != "oracle":
            raise Mistake(file, key, 'needs agent = "oracle".')
        for task in tasks.values():
            if attempt not in task.shortcuts:
                problem = f"{task.name} has no shortcuts/{attempt:.100}. {suggest(attempt, task.shortcuts)}"
                raise Mistake(file, key, problem)
