"""Where things are in a run folder."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def record(self) -> Path:
        return self.path / "record"

    @property
    def log(self) -> Path:
        return self.record / "run.jsonl"

    @property
    def report(self) -> Path:
        return self.path / "report"

    def transcript(self, trial: str, attempt: int) -> Path:
        return self.record / "attempts" / f"{trial}.{attempt}.jsonl"

    def snapshot(self, trial: str, attempt: int, episode: int) -> Path:
        return self.record / "snapshots" / f"{trial}.{attempt}.{episode}.tar.gz"
