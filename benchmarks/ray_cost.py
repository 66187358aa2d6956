"""What the driver of a Ray run spends on a trial and on a paid call, and what a long record costs to read.

Two real nodes start in a private network, with a billing server on loopback. CPU times are of the driver's
process alone, Ray's threads included, between its tenth trial and its last.
docs/guides/ray.md scales them up.
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from kit.files import read_lines, write_experiment
from kit.nodes import ADDRESS, in_private_network, is_private, open_nodes
from kit.paid import paid
from kit.provider import BillingProvider

from shaketable import api, execution
from shaketable.core.progress import Progress

WARM_UP = 10
SHORT, LONG = (110, 2), (30, 30)  # trials, and the calls of each
RECORD_SIZES = (2000, 10_000)
# What a run does after its last trial. The made-up record has no transcripts, so their pages come cheap.
WIND_UP = "import sys, shaketable.outputs as o; o.write_run_outputs(o.RunFolder(o.Path(sys.argv[1])))"


class Meter(Progress):
    def __init__(self):
        self.cpu_sec = []

    def attempt_ended(self, ended):
        self.cpu_sec.append(time.process_time())


def drive(folder):
    meter = Meter()
    summary, _ = asyncio.run(
        execution.run_and_report(api.load(folder), folder / "out", None, meter, yes=True, ray=ADDRESS)
    )
    assert summary.conditions[0].passed == summary.planned
    print((meter.cpu_sec[-1] - meter.cpu_sec[WARM_UP - 1]) * 1000 / (summary.planned - WARM_UP))


def measure(folder, provider, trials, calls):
    """For each trial: the driver's milliseconds of CPU, and the record's files and kilobytes on the disk."""
    folder.mkdir()
    provider.commands = ["seq 280"] * (calls - 2) + ["echo 42 > /app/answer"]  # 1 KB of output a turn
    write_experiment(folder, paid(provider, usd=1000), top=f"repeats = {trials}")
    milliseconds = float(subprocess.check_output([sys.executable, __file__, folder]))
    files = list(folder.glob("out/record/*/*"))
    blocks = sum(file.stat().st_blocks for file in (*files, folder / "out/record/run.jsonl"))
    return milliseconds, len(files) / trials, blocks / 2 / trials


def read_back(folder, trials):
    """Seconds of CPU and peak megabytes to wind up the short run's first trial, repeated this often."""
    lines = read_lines(folder / "out/record/run.jsonl")
    lines[0]["plan"]["repeats"] = trials
    pair = [
        next(one for one in lines if one["type"] == kind) for kind in ("attempt_started", "attempt_ended")
    ]
    (record := folder / str(trials) / "record").mkdir(parents=True)
    with open(record / "run.jsonl", "w") as log:
        print(json.dumps(lines[0]), file=log)
        for repeat in range(1, trials + 1):
            for one in pair:
                own = {"repeat": repeat, "trial": f"task.{repeat}.{one['condition_id']}"}
                print(json.dumps(one | own), file=log)
    argv = [sys.executable, "-c", WIND_UP, record.parent]
    _, status, usage = os.wait4(subprocess.Popen(argv, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main():
    with tempfile.TemporaryDirectory() as scratch:
        top = Path(scratch)
        with open_nodes(top) as nodes, BillingProvider() as provider:
            os.environ.update(nodes.ray_env, SHAKETABLE_HOME=str(top / "home"))
            nodes.add(cpus=2)
            nodes.add(cpus=2)
            short, long = measure(top / "short", provider, *SHORT), measure(top / "long", provider, *LONG)
        for number, what in enumerate(("ms of the driver's CPU", "files", "KB on the disk")):
            call = (long[number] - short[number]) / (LONG[1] - SHORT[1])
            print(f"{what}: {short[number] - SHORT[1] * call:.1f} a trial, and {call:.2f} a call", flush=True)
        small, large = (read_back(top / "short", trials) for trials in RECORD_SIZES)
        more = RECORD_SIZES[1] - RECORD_SIZES[0]
        seconds, megabytes = (b - a for a, b in zip(small, large, strict=True))
        print(f"Winding up: {seconds * 1000 / more:.2f} ms and {megabytes * 1024 / more:.1f} KB a trial")


if __name__ == "__main__":
    if not is_private():
        sys.exit(subprocess.run(in_private_network(sys.executable, __file__)).returncode)
    drive(Path(sys.argv[1])) if sys.argv[1:] else main()
