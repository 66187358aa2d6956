"""What a study is."""

from dataclasses import dataclass
from pathlib import Path

from shaketable.core.model import Script


@dataclass(frozen=True)
class Study:
    template: Path  # the folder that `init` copies, with experiment.toml and tasks/
    scripts: dict[str, Script]

    @property
    def experiment(self) -> Path:
        return self.template / "experiment.toml"
