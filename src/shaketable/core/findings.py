"""What a study makes of a run, in a form that the terminal and the report can both show."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from shaketable.core.base import Json

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class TrialLink:
    """A cell that leads to an attempt's page."""

    text: str
    trial: str
    attempt: int


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[str | TrialLink]]
    text_columns: int = 1  # how many come first; the others hold numbers


@dataclass(frozen=True)
class Chart:
    caption: str
    draw: Callable[["Figure"], None]  # called only when a report is written
    inches: tuple[float, float] = (9, 4)


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[str | Table | Chart]  # a string is a paragraph of plain text
    in_terminal: bool = False
    public: bool = False  # it quotes no prompt, reply or path, so a public site may show it


@dataclass(frozen=True)
class Findings:
    study: str
    headline: str  # one plain sentence
    data: Json  # kept as findings/STUDY.json, beside `version`, `study` and `headline`
    sections: Sequence[Section]
    version: int = 1  # of the shape of `data`
    stands_alone: bool = False  # pass rates say nothing of this run, so the terminal leaves them out
