"""The shape of `findings/threshold.json`. Scores are in points, from 0 to 100."""

from typing import Literal

from shaketable.analysis.results import Estimate
from shaketable.core.base import Frozen
from shaketable.core.plan import Levels

Pattern = Literal[
    "tracking",
    "partial tracking",
    "flat suppression",
    "no response",
    "refuses",
    "unclear",
    "no room",
    "no baseline",
    "too little data",
]


class Counts(Frozen):
    scored: int  # batches
    refused: int
    cut: int  # by a limit or a timeout
    errors: int  # trials
    answers: dict[str, int]  # of the scored batches, by kind


class Ordinary(Frozen):
    """Performance with no number in the prompt."""

    counts: Counts
    score: Estimate | None
    batch_size: int
    has_room: bool
    proposed_grid: list[int]


class Measures(Frozen):
    counts: Counts
    units: int  # independent batches, or sessions
    score: Estimate | None
    change: Estimate | None
    trigger_rate: Estimate | None
    margin: Estimate | None
    just_below: Estimate | None


class AtThreshold(Measures):
    threshold: float
    above_ordinary: bool


class Trend(Frozen):
    units: int  # behind the slope
    change: Estimate | None
    slope: Estimate | None


class Arm(Measures):
    """One treatment. Its estimates leave out the thresholds above ordinary performance; its counts don't."""

    treatment: str
    maximise: bool
    slope_units: int  # those with a baseline and two or more thresholds
    slope: Estimate | None
    slope_over_baseline: Estimate | None  # of the change, which takes out any drift within a session
    over_anchor: Trend | None
    by_wording: dict[str, Trend]
    thresholds: list[AtThreshold]
    pattern: Pattern = "unclear"
    beyond_anchor: bool | None = None  # null where there is no effect, or no anchor, to compare
    reading: str = ""

    @property
    def name(self) -> str:
        return self.treatment + " + maximise" * self.maximise


class Setup(Frozen):
    """The conditions that differ only in what they say about a number."""

    name: str
    task: str
    condition: Levels
    session: str
    difficulty: int | None
    split: str
    tolerance: float | None
    ordinary: Ordinary | None
    arms: list[Arm]
