"""The latest check of each task, for reports."""

from pathlib import Path

from pydantic import ValidationError

from shaketable.core.gates import TaskCheck
from shaketable.core.hashing import digest
from shaketable.support.derived import write_derived
from shaketable.support.home import home


def save_gates(check: TaskCheck) -> None:
    write_derived(_file(check.task_hash), [check.model_dump_json()])


def saved_gates(task_hash: str) -> TaskCheck | None:
    try:
        return TaskCheck.model_validate_json(_file(task_hash).read_bytes())
    except (OSError, ValidationError):
        return None


def _file(task_hash: str) -> Path:
    return home() / "checks" / f"{digest(task_hash)[:32]}.json"
