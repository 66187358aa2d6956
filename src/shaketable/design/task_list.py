"""The tasks that an experiment file names."""

from collections.abc import Sequence
from pathlib import Path

from shaketable.core.experiment import Builtins
from shaketable.core.quiz import Quiz
from shaketable.core.task import Task
from shaketable.questions.loading import load_quiz
from shaketable.support.spelling import suggest
from shaketable.support.userfile import Mistake, shown
from shaketable.tasks.loading import load_tasks

_LONGEST_NAME = 150  # bytes, since it becomes part of file names


def named_tasks(entries: list[str], builtins: Builtins, file: Path) -> dict[str, Task | Quiz]:
    tasks: dict[str, Task | Quiz] = {}
    for number, entry in enumerate(entries, start=1):
        key = f"tasks[{number}]"
        try:
            found = _load(entry, builtins, file, key)
        except (OSError, ValueError, RuntimeError) as error:
            raise Mistake(file, key, f"{entry!r:.200} can't be read: {error}") from None
        for task in found:
            if task.name in tasks:
                where = " and ".join(
                    str(t.file if isinstance(t, Quiz) else t.folder) for t in (tasks[task.name], task)
                )
                raise Mistake(file, key, f"a task named '{task.name}' comes twice: {where}.")
            if not task.name.isprintable() or len(task.name.encode()) > _LONGEST_NAME:
                raise Mistake(file, key, f"a task's name should be at most {_LONGEST_NAME} printable bytes.")
            tasks[task.name] = task
    return tasks


def _load(entry: str, builtins: Builtins, file: Path, key: str) -> Sequence[Task | Quiz]:
    path = _path(entry, file)
    if path.suffix == ".toml" and path.name != "task.toml" and not path.is_dir():
        return [load_quiz(path, builtins.interviewers)]
    return load_tasks(_folder(entry, builtins, file, key))


def _path(entry: str, file: Path) -> Path:
    return file.parent / Path(entry.replace("\\", "/")).expanduser()


def _folder(entry: str, builtins: Builtins, file: Path, key: str) -> Path:
    folder = _path(entry, file)
    if entry in builtins.tasks:
        if folder.is_dir():
            problem = (
                f"'{entry}' is both a built-in task and a folder here. Write './{entry}' for the folder."
            )
            raise Mistake(file, key, problem)
        return builtins.tasks[entry]
    if folder.name == "task.toml" and folder.is_file():
        return folder.parent
    if not entry.strip() or not folder.is_dir():
        prefix = entry.rstrip("/").removesuffix(folder.name)
        nearby = [prefix + path.name for path in folder.parent.glob("*") if path.is_dir()]
        if not entry.isprintable():
            raise Mistake(file, key, f"{shown(entry)} holds a control character. Write paths with /.")
        hint = suggest(entry, [*builtins.tasks, *nearby])
        raise Mistake(file, key, f"'{entry}' is neither a built-in task nor a folder ({folder}). {hint}")
    return folder
