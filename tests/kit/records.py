"""Write a run's record with chosen results, and run nothing."""

from shaketable import execution
from shaketable.core import events
from shaketable.record.layout import RunFolder


def write_record(experiment, out, result):
    """`result` takes a trial, and gives its score, fields of its ending, or None if it never started."""
    plan, folder = execution.load(experiment).plan, RunFolder(out)
    lines = [
        events.RunStarted(
            plan=plan, plan_hash=plan.hash, shaketable="0", machine={}, jobs=1, notices=[], run_id="made-up"
        )
    ]
    for trial in (trial for block in plan.blocks() for trial in plan.trials(block)):
        if (given := result(trial)) is not None:
            given = given if isinstance(given, dict) else {"score": given, "scores": {"reward": given}}
            usual = {
                "outcome": "completed",
                "detail": "",
                "score": None,
                "scores": {},
                "seconds": 1,
                "tally": {},
            }
            which = {
                "task": trial.block.task,
                "repeat": trial.block.repeat,
                "condition_id": trial.condition.id,
            }
            lines.append(events.AttemptEnded(trial=trial.id, attempt=1, **which, **usual | given))
    folder.record.mkdir(parents=True)
    folder.log.write_text("".join(line.model_dump_json() + "\n" for line in lines))
    return out
