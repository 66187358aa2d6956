"""What a user can say about how results are to be read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from shaketable.core.errors import ShaketableError


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    score: str | None = None  # a column, a reward or a scorer
    pass_threshold: float | None = None
    baseline: str | None = None  # a condition's name
    task_column: str | None = None
    repeat_column: str | None = None
    condition_columns: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.pass_threshold is not None and not math.isfinite(self.pass_threshold):
            raise ShaketableError(f"The pass threshold should be a number, not {self.pass_threshold}.")
