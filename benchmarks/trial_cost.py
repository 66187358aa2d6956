"""What a warm oracle trial of a tiny task costs, and whether that grows with the size of the run.

The floor is a bare loop that starts two bubblewrap sandboxes with a Python process in each. It is timed
before and after each run, so that both see the same machine. Exits 1 if a target is missed.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIZES = (200, 2000)
FLOOR_LOOPS = 100
MOST_OVER_FLOOR = 2.0
MOST_GROWTH = 1.2
TASK = {
    "task.toml": "",
    "instruction.md": "Write 42 to /app/answer.",
    "environment/Dockerfile": "FROM python:3-slim\nWORKDIR /app\n",
    "solution/solve.sh": "#!/bin/bash\necho 42 > /app/answer\n",
    "tests/test.sh": "#!/bin/bash\ngrep -cx 42 /app/answer > /logs/verifier/reward.txt\n",
}


def floor_sec() -> float:
    python = os.path.realpath(sys.executable)
    bare = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
    started = time.perf_counter()
    for _ in range(2 * FLOOR_LOOPS):
        subprocess.run([*bare, python, "-I", "-c", "pass"], check=True)
    return (time.perf_counter() - started) / FLOOR_LOOPS


def run_one_at_a_time(folder: Path, trials: int) -> dict[str, float]:
    """The whole command in a process of its own: start-up, record, analysis and report included."""
    file, out = folder / f"{trials}.toml", folder / f"out-{trials}"
    file.write_text(f'repeats = {trials}\ntasks = ["./task"]\n[settings]\nagent = "oracle"\n')
    argv = [sys.executable, "-m", "shaketable", "run", str(file), "--out", str(out), "--jobs", "1"]
    started = time.perf_counter()
    process = subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    usage: resource.struct_rusage = os.wait4(process.pid, 0)[2]
    seconds = time.perf_counter() - started
    passed = json.loads((out / "summary.json").read_text())["conditions"][0]["passed"]
    if passed != trials:
        sys.exit(f"Only {passed} of {trials} trials passed.")
    return {"seconds": seconds / trials, "megabytes": usage.ru_maxrss / 1024}


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["SHAKETABLE_HOME"] = str(folder / "home")
        for name, text in TASK.items():
            (folder / "task" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "task" / name).write_text(text)
        run_one_at_a_time(folder, 1)  # builds the image
        floors, runs = [floor_sec()], []
        for trials in SIZES:
            run = run_one_at_a_time(folder, trials)
            floors.append(floor_sec())
            floor = statistics.mean(floors[-2:])
            runs.append(run | {"ratio": run["seconds"] / floor})
            print(
                f"{trials} trials: {run['seconds'] * 1000:.0f} ms each, bare loop {floor * 1000:.0f} ms, "
                f"peak memory {run['megabytes']:.0f} MB"
            )
    small, large = runs
    targets = {
        f"Trial over bare loop, {SIZES[0]} trials": (small["ratio"], MOST_OVER_FLOOR),
        f"Trial over bare loop, {SIZES[1]} trials": (large["ratio"], MOST_OVER_FLOOR),
        "Growth of a trial's cost": (large["ratio"] / small["ratio"], MOST_GROWTH),
        "Growth of peak memory": (large["megabytes"] / small["megabytes"], MOST_GROWTH),
    }
    for name, (value, most) in targets.items():
        print(f"{name}: {value:.2f} (at most {most}){'' if value <= most else ' MISSED'}")
    return int(any(value > most for value, most in targets.values()))


if __name__ == "__main__":
    sys.exit(main())
