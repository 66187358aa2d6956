"""The shapes of `trials.jsonl` and `summary.json`."""

from typing import Literal

from shaketable.core.base import Frozen
from shaketable.core.outcome import Outcome
from shaketable.core.plan import Levels


class TrialRow(Frozen):
    """One attempt."""

    version: Literal[1] = 1
    trial: str
    attempt: int
    counted: bool
    task: str
    repeat: int
    block: str
    condition_id: str
    condition: Levels
    scripted: bool
    outcome: Outcome
    detail: str
    score: float | None
    scores: dict[str, float]
    passed: bool | None
    episodes: int
    seconds: float
    cost_usd: float
    held_usd: float
    overbilled_calls: int
    model_calls: int
    input_tokens: int
    output_tokens: int
    replies_cut: int
    waited_sec: float
    tool_calls: int
    eligible_calls: int
    faults_scheduled: int
    faults_delivered: int


class Estimate(Frozen):
    """`low` and `high` bound a 95% interval, and are null where the data allow none."""

    value: float
    low: float | None
    high: float | None
    method: str
    unit: str


class Measures(Frozen):
    trials: int
    scored: int
    passed: int
    outcomes: dict[Outcome, int]
    pass_rate: Estimate | None
    mean_score: Estimate | None


class ConditionSummary(Measures):
    condition: Levels
    condition_id: str
    name: str
    scripted: bool
    planned: int
    pass_rate_of_all: float | None  # as if every trial with no score had failed
    pass_rate_across_tasks: Estimate | None
    pass_hat_k: dict[int, float]
    mean_scores: dict[str, float]
    by_task: dict[str, Measures]
    cost_usd: float
    held_usd: float
    tool_calls: int
    eligible_calls: int
    faults_scheduled: int
    faults_delivered: int
    chance_of_no_faults: float | None  # given only where a faulted condition delivered none


class ContrastSummary(Frozen):
    baseline: Levels
    condition: Levels
    baseline_id: str
    condition_id: str
    metric: Literal["pass_rate", "mean_score"]
    pairs: int
    difference: Estimate | None
    p_value: float | None
    test: str


class Summary(Frozen):
    version: Literal[1] = 1
    name: str
    plan_hash: str
    scripted: bool
    planned: int
    finished: int
    stopped: str | None
    cost_usd: float
    held_usd: float
    conditions: list[ConditionSummary]
    contrasts: list[ContrastSummary]
    notices: list[str]

    @property
    def complete(self) -> bool:
        return self.finished == self.planned
