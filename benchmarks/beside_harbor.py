"""A warm oracle trial of one tiny task, graded, under Shaketable's two sandboxes and under Harbor on Docker.

Run it as `scripts/with-docker .venv/bin/python benchmarks/beside_harbor.py`, or with your own engine and
HARBOR naming the program. Trials run one at a time. Each tool runs a job of one trial and a longer job, so
that what it spends once is told apart from what it spends on each trial.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from trial_cost import TASK, floor_sec

TRIALS_ON_DOCKER, TRIALS_ON_BUBBLEWRAP = 9, 201
# Harbor's container ignores the signal to stop, so by default each trial also waits out Compose's grace.
NO_GRACE = "services: { main: { stop_grace_period: 0s } }"


def ours(sandbox: str, task: Path, out: Path, trials: int) -> int:
    file = out / "experiment.toml"
    file.write_text(
        f'repeats = {trials}\ntasks = ["{task}"]\n[settings]\nagent = "oracle"\nsandbox = "{sandbox}"\n'
    )
    quietly(sys.executable, "-m", "shaketable", "run", file, "--out", out / "run", "--jobs", "1")
    return json.loads((out / "run/summary.json").read_text())["conditions"][0]["passed"]


def harbor(compose: str, task: Path, out: Path, trials: int) -> int:
    (out / "extra.yaml").write_text(compose)
    quietly(
        *(os.environ.get("HARBOR", "harbor"), "run", "--quiet", "--path", task, "--agent", "oracle"),
        *("--jobs-dir", out, "--job-name", "job", "--n-attempts", str(trials), "--n-concurrent", "1"),
        *(("--extra-docker-compose", out / "extra.yaml") if compose else ()),
    )
    results = (json.loads(file.read_text())["verifier_result"] for file in out.glob("job/*/result.json"))
    return sum(bool(result) and result["rewards"]["reward"] == 1 for result in results)


def quietly(*argv: str | Path) -> None:
    if (ended := subprocess.run(argv, capture_output=True, text=True)).returncode:
        sys.exit(ended.stdout + ended.stderr)


def job_sec(tool: Callable[[Path, Path, int], int], task: Path, trials: int) -> float:
    started = time.perf_counter()
    if (passed := tool(task, Path(tempfile.mkdtemp(dir=task.parent)), trials)) != trials:
        sys.exit(f"Only {passed} of {trials} trials passed.")
    return time.perf_counter() - started


def main() -> None:
    tools = {
        "Shaketable, bubblewrap": (partial(ours, "bubblewrap"), TRIALS_ON_BUBBLEWRAP),
        "Shaketable, Docker": (partial(ours, "docker"), TRIALS_ON_DOCKER),
        "Harbor, Docker": (partial(harbor, ""), TRIALS_ON_DOCKER),
        "Harbor, Docker, with no grace to stop": (partial(harbor, NO_GRACE), TRIALS_ON_DOCKER),
    }
    with tempfile.TemporaryDirectory() as scratch:
        task = Path(scratch, "task")
        os.environ.update(
            SHAKETABLE_HOME=f"{scratch}/home", HARBOR_TELEMETRY="0", LITELLM_LOCAL_MODEL_COST_MAP="True"
        )
        for name, text in TASK.items():
            (task / name).parent.mkdir(parents=True, exist_ok=True)
            (task / name).write_text(text)
        print(f"Bare loop: {floor_sec():.3f} s")
        costs = []
        for name, (tool, trials) in tools.items():
            job_sec(tool, task, 1)  # builds the image
            one = job_sec(tool, task, 1)
            costs.append((job_sec(tool, task, trials) - one) / (trials - 1))
            print(
                f"{name}: {costs[-1]:.3f} s a trial, {costs[-1] / costs[0]:.0f} times the first;"
                f" a job of one trial takes {one:.1f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
