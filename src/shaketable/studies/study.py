"""What a study is."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from shaketable.analysis.results import TrialRow
from shaketable.core.findings import Findings
from shaketable.core.model import Script
from shaketable.core.quiz import InterviewerMaker
from shaketable.record.reading import Record


@dataclass(frozen=True)
class Study:
    template: Path  # the folder that `init` copies, with experiment.toml and tasks/
    scripts: dict[str, Script]
    interviewer: InterviewerMaker | None = field(default=None, kw_only=True)  # words its question tasks
    # Asked about every run, so it answers None for those that are not its own.
    findings: Callable[[Record, list[TrialRow]], Findings | None] = lambda record, rows: None

    @property
    def experiment(self) -> Path:
        return self.template / "experiment.toml"
