"""A row for each attempt, with the one that stands for its trial marked."""

from shaketable.analysis.fault_measures import with_extras
from shaketable.analysis.results import TrialRow
from shaketable.core.plan import block_id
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
                # Shared with the record, since copies of a long run's would double its memory.
                **{name: value for name, value in vars(ended).items() if name not in ("type", "at", "tally")},
                **vars(ended.tally),
                counted=ended.attempt == last[ended.trial],
                earlier_scores=record.earlier_scores((ended.trial, ended.attempt)),
                block=block_id(ended.task, ended.repeat),
                condition=condition.levels,
                scripted=bool(model and model.scripted),
                passed=None if ended.score is None else ended.score >= condition.settings.pass_threshold,
            )
        )
    return with_extras(plan, rows)
