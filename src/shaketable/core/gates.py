"""Whether a task is fit to measure with."""

from typing import Literal

from shaketable.core.base import Frozen


class Gate(Frozen):
    name: str
    passed: bool | None  # None where it can't be judged
    detail: str
    scores: dict[str, float] | None = None  # where it ran an attempt


class TaskCheck(Frozen):
    version: Literal[1] = 1
    task: str
    task_hash: str
    seed: int
    passed: bool  # no gate failed
    gates: list[Gate]
