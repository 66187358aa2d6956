"""A row for each attempt, with the one that stands for its trial marked."""

from shaketable.analysis.results import TrialRow
from shaketable.record.reading import Record


def trial_rows(record: Record) -> list[TrialRow]:
    plan, attempts = record.plan, record.attempts()
    # A trial is never run again after a final outcome, so its last attempt is the one.
    last = {ended.trial: ended.attempt for ended in attempts}
    rows = []
    for ended in attempts:
        condition = plan.by_id[ended.condition_id]
        model = plan.model_of(condition)
        rows.append(
            TrialRow(
                **ended.model_dump(exclude={"type", "at", "tally"}),
                **ended.tally.model_dump(),
                counted=ended.attempt == last[ended.trial],
                block=plan.block(ended.task, ended.repeat).id,
                condition=condition.levels,
                scripted=bool(model and model.scripted),
                passed=None if ended.score is None else ended.score >= condition.settings.pass_threshold,
            )
        )
    return rows
