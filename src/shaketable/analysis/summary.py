"""Put the estimates of a run together."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator

from shaketable.analysis import intervals, paired
from shaketable.analysis.notices import notices
from shaketable.analysis.results import ConditionSummary, ContrastSummary, Measures, Summary, TrialRow
from shaketable.core.outcome import Outcome
from shaketable.core.plan import Condition, Plan
from shaketable.record.reading import Record


def summarise(record: Record, rows: list[TrialRow]) -> Summary:
    plan = record.plan
    by_condition: dict[str, list[TrialRow]] = defaultdict(list)
    for row in rows:
        by_condition[row.condition_id].append(row)
    conditions = [_condition(plan, condition, by_condition[condition.id]) for condition in plan.conditions]
    return Summary(
        name=plan.name,
        plan_hash=record.sittings[-1].plan_hash,
        scripted=any(condition.scripted for condition in conditions),
        planned=plan.trial_count,
        finished=sum(row.outcome.final for row in rows),
        stopped=record.stopped,
        cost_usd=math.fsum(row.cost_usd for row in rows),
        held_usd=math.fsum(row.held_usd for row in rows),
        conditions=conditions,
        contrasts=list(_contrasts(plan, by_condition)),
        notices=list(notices(record, conditions, rows)),
    )


def _measures(counted: list[TrialRow]) -> Measures:
    scores = [row.score for row in counted if row.score is not None]
    passed = sum(bool(row.passed) for row in counted)
    outcomes = Counter(row.outcome for row in counted)
    return Measures(
        trials=len(counted),
        scored=len(scores),
        passed=passed,
        outcomes={outcome: outcomes[outcome] for outcome in Outcome if outcome in outcomes},
        pass_rate=intervals.pass_rate(passed, len(scores)),
        mean_score=intervals.mean_score(scores),
    )


def _condition(plan: Plan, condition: Condition, attempts: list[TrialRow]) -> ConditionSummary:
    counted = [row for row in attempts if row.counted]
    of_task: dict[str, list[TrialRow]] = {task: [] for task in plan.tasks}
    named: dict[str, list[float]] = defaultdict(list)
    for row in counted:
        of_task[row.task].append(row)
        for name, score in row.scores.items():
            named[name].append(score)
    by_task = {task: _measures(rows) for task, rows in of_task.items()}
    counts = [(measures.passed, measures.scored) for measures in by_task.values()]
    eligible = sum(row.eligible_calls for row in counted)
    delivered = sum(row.faults_delivered for row in counted)
    rate, model = plan.profiles[condition.settings.faults].rate, plan.model_of(condition)
    return ConditionSummary(
        **dict(_measures(counted)),
        condition=condition.levels,
        condition_id=condition.id,
        name=condition.name,
        scripted=bool(model and model.scripted),
        planned=len(plan.tasks) * plan.repeats,
        pass_rate_of_all=sum(passed for passed, _ in counts) / len(counted) if counted else None,
        pass_rate_across_tasks=intervals.pass_rate_across_tasks(counts),
        pass_hat_k=intervals.pass_hat_k(counts),
        mean_scores={name: statistics.mean(scores) for name, scores in named.items()},
        by_task=by_task,
        cost_usd=math.fsum(row.cost_usd for row in attempts),
        held_usd=math.fsum(row.held_usd for row in attempts),
        tool_calls=sum(row.tool_calls for row in counted),
        eligible_calls=eligible,
        faults_scheduled=sum(row.faults_scheduled for row in counted),
        faults_delivered=delivered,
        chance_of_no_faults=(1 - rate) ** eligible if rate and counted and not delivered else None,
    )


def _contrasts(plan: Plan, by_condition: dict[str, list[TrialRow]]) -> Iterator[ContrastSummary]:
    scored = {
        condition.id: {
            row.block: (bool(row.passed), row.score)
            for row in by_condition[condition.id]
            if row.counted and row.score is not None
        }
        for condition in plan.conditions
    }
    for contrast in plan.contrasts:
        before, after = scored[contrast.baseline], scored[contrast.condition]
        pairs = [(before[block], after[block]) for block in before if block in after]
        difference, p_value = paired.pass_rate_difference([(a[0], b[0]) for a, b in pairs])
        on_passes = ContrastSummary(
            baseline=plan.by_id[contrast.baseline].levels,
            condition=plan.by_id[contrast.condition].levels,
            baseline_id=contrast.baseline,
            condition_id=contrast.condition,
            metric="pass_rate",
            pairs=len(pairs),
            difference=difference,
            p_value=p_value,
            test="mcnemar, exact",
        )
        yield on_passes
        if any(score != passed for pair in pairs for passed, score in pair):
            difference, p_value = paired.mean_score_difference([(a[1], b[1]) for a, b in pairs])
            changes = {
                "metric": "mean_score",
                "difference": difference,
                "p_value": p_value,
                "test": "t, paired",
            }
            yield on_passes.model_copy(update=changes)
