"""What the choice of sandbox means for each task."""

from collections.abc import Iterator
from pathlib import Path

from shaketable.core.task import Task
from shaketable.design.conditions import Cell
from shaketable.support.userfile import Mistake


def check_sandboxes(cells: list[Cell], tasks: dict[str, Task], file: Path) -> None:
    pinned = next((cell for cell in cells if cell.condition.settings.sandbox == "bubblewrap"), None)
    needy = next((task for task in tasks.values() if task.needs_docker), None)
    if pinned and needy:
        problem = f"bubblewrap can't run {needy.name}, which has {'; '.join(needy.needs_docker)}."
        raise Mistake(file, pinned.key_of("sandbox"), f'{problem} Leave it unset, or choose "docker".')


def sandbox_notices(cells: list[Cell], task: Task) -> Iterator[str]:
    settings = [cell.condition.settings for cell in cells]
    if any(one.sandbox != "docker" for one in settings):
        yield from (
            [f"runs in Docker, for {'; '.join(task.needs_docker)}"] if task.needs_docker else task.notices
        )
    if task.compose_file and not task.services and any(one.grading != "live" for one in settings):
        yield 'its services are gone at grading. If its tests need them, set grading = "live"'
    if any(episode.separate for episode in task.episodes) and any(one.grading == "live" for one in settings):
        yield "a separate verifier grades the snapshot, and never live"
