"""What a warm oracle trial of a tiny task costs, and whether that grows with the size of the run.

The floor is a bare loop that starts two bubblewrap sandboxes with a Python process in each. It is timed
before and after each run, so that both see the same machine. Each figure is the median of three runs.
Exits 1 if a target is missed.
"""

import argparse
import compileall
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import shaketable

RUNS = 3
FLOOR_LOOPS = 100
MOST_OVER_FLOOR = 1.5
MOST_GROWTH = 1.2
TASK = {
    "task.toml": "",
    "instruction.md": "Write 42 to /app/answer.",
    "environment/Dockerfile": "FROM python:3-slim\nWORKDIR /app\n",
    "solution/solve.sh": "#!/bin/bash\necho 42 > /app/answer\n",
    "tests/test.sh": "#!/bin/bash\ngrep -cx 42 /app/answer > /logs/verifier/reward.txt\n",
}


@dataclass(frozen=True)
class Measured:
    seconds: float
    cpu_sec: float
    megabytes: float


def floor_sec() -> float:
    """The time to start two sandboxes, one after the other, with a Python that does nothing in each.

    -S keeps Python from running the .pth files of whatever is installed in it, as it does in our sandboxes.
    One such file can take several times as long as all the rest.
    """
    python = os.path.realpath(sys.executable)
    bare = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
    started = time.perf_counter()
    for _ in range(2 * FLOOR_LOOPS):
        subprocess.run([*bare, python, "-I", "-S", "-c", "pass"], check=True)
    return (time.perf_counter() - started) / FLOOR_LOOPS


def compile_shaketable() -> None:
    """Write our bytecode, as installing does. Under PYTHONDONTWRITEBYTECODE, edited files have none."""
    compileall.compile_dir(Path(shaketable.__file__).parent, quiet=2, rx=re.compile("/template/"))


def write_task(folder: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def run_shaketable(file: Path, trials: int, env: Mapping[str, str]) -> Measured:
    """The whole command, one trial at a time: start-up, record, analysis and report included."""
    out = Path(tempfile.mkdtemp(dir=file.parent), "run")
    argv = [sys.executable, "-m", "shaketable", "run", file, "--out", out, "--jobs", "1", "--yes"]
    with open(printed := out.with_name("printed"), "w") as log:
        started = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(argv, env=env, stdout=log, stderr=log).pid, 0)
        seconds = time.perf_counter() - started
    if status or json.loads((out / "summary.json").read_text())["conditions"][0]["passed"] != trials:
        sys.exit(f"Not every trial passed:\n{printed.read_text()[-3000:]}")
    return Measured(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def run_oracle(folder: Path, trials: int) -> Measured:
    file = folder / "oracle.toml"
    file.write_text(f'repeats = {trials}\ntasks = ["./task"]\n[settings]\nagent = "oracle"\n')
    return run_shaketable(file, trials, os.environ | {"SHAKETABLE_HOME": str(folder / "home")})


def ratio_and_memory(folder: Path, trials: int) -> tuple[float, float]:
    """A trial's time over the floor's, and the peak memory in megabytes."""
    floors, ratios, megabytes = [floor_sec()], [], []
    for _ in range(RUNS):
        run = run_oracle(folder, trials)
        floors.append(floor_sec())
        each, floor = run.seconds / trials, statistics.mean(floors[-2:])
        ratios.append(each / floor)
        megabytes.append(run.megabytes)
        print(
            f"{trials} trials: {each * 1000:.1f} ms each, {run.cpu_sec / trials * 1000:.1f} ms of CPU, "
            f"bare loop {floor * 1000:.1f} ms, peak memory {run.megabytes:.0f} MB",
            flush=True,
        )
    return statistics.median(ratios), statistics.median(megabytes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", metavar="N", type=int, nargs="+", default=[200, 2000])
    sizes = sorted(parser.parse_args().trials)
    compile_shaketable()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_task(folder / "task", TASK)
        run_oracle(folder, 1)  # builds the image
        ratios, megabytes = zip(*(ratio_and_memory(folder, trials) for trials in sizes), strict=True)
    targets = {
        f"Trial over bare loop, {trials} trials": (ratio, MOST_OVER_FLOOR)
        for trials, ratio in zip(sizes, ratios, strict=True)
    }
    if len(sizes) > 1:
        targets["Growth of a trial's cost"] = ratios[-1] / ratios[0], MOST_GROWTH
        targets["Growth of peak memory"] = megabytes[-1] / megabytes[0], MOST_GROWTH
    for name, (value, most) in targets.items():
        print(f"{name}: {value:.2f} (at most {most}){'' if value <= most else ' MISSED'}")
    return int(any(value > most for value, most in targets.values()))


if __name__ == "__main__":
    sys.exit(main())
