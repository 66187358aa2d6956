"""The time and memory of `analyze --json` on 100,000 made-up trials, start-up included.

Exits 1 if a target is missed.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from shaketable import execution
from shaketable.core import events
from shaketable.core.outcome import Outcome
from shaketable.record.layout import RunFolder

TRIALS = 100_000
MOST_SEC = 10
MOST_MB = 500
FAULTS = ("clean", "mild", "moderate", "severe")
TASK = {
    "task.toml": "",
    "instruction.md": "Nothing is run.",
    "environment/Dockerfile": "FROM python:3-slim\n",
    "tests/test.sh": "#!/bin/bash\n",
}


def write_run(folder: Path) -> Path:
    """50 tasks, 4 conditions and 500 repeats, with partial scores of three names."""
    for number in range(50):
        for name, text in TASK.items():
            file = folder / "tasks" / f"task-{number}" / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
    (folder / "experiment.toml").write_text(
        f'repeats = {TRIALS // 200}\ntasks = ["./tasks"]\n[settings]\nmodel = "scripted/careful"\n'
        f"[factors]\nfaults = {json.dumps(FAULTS)}"
    )
    plan, run, draws = execution.load(folder).plan, RunFolder(folder / "run"), random.Random(0)
    run.record.mkdir(parents=True)
    started = events.RunStarted(
        plan=plan, plan_hash=plan.hash, shaketable="0", machine={}, jobs=1, notices=[], run_id="made-up"
    )
    with open(run.log, "w") as log:
        print(started.model_dump_json(), file=log)
        for trial in (trial for block in plan.blocks() for trial in plan.trials(block)):
            which = {"trial": trial.id, "attempt": 1, "task": trial.block.task, "repeat": trial.block.repeat}
            which["condition_id"] = trial.condition.id
            scores = {name: min(1, 2 * draws.random()) for name in ("reward", "tests", "style")}
            calls, faults = draws.randrange(3, 30), {draws.choice(("error", "truncate", "lost_ack")): 1}
            tally = events.Tally(
                episodes=1,
                model_calls=calls,
                cost_usd=draws.random(),
                faults_delivered=1,
                eligible_by_tool={"bash": calls},
                scheduled_by_kind=faults,
                delivered_by_kind=faults,
                reactions={"repeated": 1},
            )
            ended = events.AttemptEnded(
                **which,
                outcome=Outcome.COMPLETED,
                detail="",
                score=scores["reward"],
                scores=scores,
                seconds=1,
                tally=tally,
            )
            print(
                events.AttemptStarted(**which).model_dump_json(), ended.model_dump_json(), sep="\n", file=log
            )
    return run.path


def write_csv(file: Path, tasks: int, *, partial: bool) -> Path:
    draws = random.Random(0)
    with open(file, "w") as table:
        print("task,condition,repeat,score", file=table)
        for number in range(TRIALS):
            score = min(1, 2 * draws.random()) if partial else draws.randrange(2)
            print(number // 4 % tasks, FAULTS[number % 4], number // 4 // tasks, score, sep=",", file=table)
    return file


def measure(path: Path, out: Path) -> tuple[float, float, float]:
    started = time.perf_counter()
    with open(out, "w") as printed:
        process = subprocess.Popen(
            [sys.executable, "-m", "shaketable", "analyze", path, "--json"], stdout=printed
        )
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    with open(out) as printed:
        assert status == 0 and any(line == f'  "finished": {TRIALS},\n' for line in printed)
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> int:
    missed = False
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        cases = {
            "A run folder, 50 tasks, three partial scores": write_run(folder),
            "A CSV file, 500 tasks, partial scores": write_csv(folder / "a.csv", 500, partial=True),
            "A CSV file, 25,000 tasks, passes": write_csv(folder / "b.csv", 25_000, partial=False),
            "A CSV file, 25,000 tasks, partial scores": write_csv(folder / "c.csv", 25_000, partial=True),
        }
        for name, path in cases.items():
            seconds, cpu, megabytes = measure(path, folder / "summary.json")
            print(f"{name}: {seconds:.1f} s ({cpu:.1f} s of CPU), {megabytes:.0f} MB", flush=True)
            missed |= seconds > MOST_SEC or megabytes > MOST_MB
    return missed


if __name__ == "__main__":
    sys.exit(main())
