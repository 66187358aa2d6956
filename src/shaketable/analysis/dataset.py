"""The one input to analysis and reports, wherever the trials came from."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from shaketable.analysis.results import SourceKind, TrialRow
from shaketable.core.events import AttemptEvent
from shaketable.core.plan import Levels
from shaketable.core.settings import Settings
from shaketable.record.reading import Record

Transcripts = Callable[[TrialRow], Iterable[AttemptEvent]]


@dataclass(frozen=True)
class Source:
    kind: SourceKind
    name: str
    path: Path
    version: str | None = None
    task_hashes: dict[str, str] = field(default_factory=dict)
    record: Record | None = None  # of a run of ours
    transcripts: Transcripts | None = None


@dataclass(frozen=True)
class Arm:
    """A condition. Only those of our own runs have settings, and a plan's tasks and repeats."""

    id: str
    name: str
    levels: Levels
    planned: int
    source: int = 0
    scripted: bool = False
    settings: Settings | None = None
    fault_rate: float = 0
    tasks: tuple[str, ...] = ()
    repeats: int = 0


@dataclass(frozen=True)
class Comparison:
    baseline: str
    condition: str
    planned: bool


@dataclass(frozen=True)
class Dataset:
    name: str
    sources: list[Source]
    arms: list[Arm]
    rows: list[TrialRow]
    comparisons: list[Comparison] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)

    @cached_property
    def by_id(self) -> dict[str, Arm]:
        return {arm.id: arm for arm in self.arms}

    @property
    def record(self) -> Record | None:
        """Where the whole of it is one run of ours."""
        return self.sources[0].record if len(self.sources) == 1 else None

    def source_of(self, row: TrialRow) -> Source:
        return self.sources[self.by_id[row.condition_id].source]

    def transcript(self, row: TrialRow) -> Iterable[AttemptEvent]:
        transcripts = self.source_of(row).transcripts
        return transcripts(row) if transcripts else ()
