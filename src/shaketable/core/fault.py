"""What a fault is. When one fires is decided elsewhere."""

from dataclasses import dataclass
from typing import ClassVar

from shaketable.core.base import Frozen
from shaketable.core.hashing import Draws


class Profile(Frozen):
    rate: float
    weights: dict[str, float]


@dataclass(frozen=True)
class ToolResult:
    output: str
    exit_code: int


@dataclass(frozen=True)
class Fault:
    """One fault on one call. A kind overrides what it changes, and takes any chance from `draws`."""

    kind: ClassVar[str]

    draws: Draws

    def command(self, asked: str) -> str:
        """What really runs."""
        return asked

    def result(self, true: ToolResult) -> ToolResult:
        """What the model is shown."""
        return true
