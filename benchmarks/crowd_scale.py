"""A team of 1,000 `shell` agents, 10 turns each, with the record, the budget and the audit on.

The same work is timed under a bare loop, before and after, and under Inspect AI if --inspect names a Python
that has `inspect-ai` and `openai`. Each time is of a whole process, so ours includes starting the sandbox,
grading, labelling the audit and writing the report. Exits 1 if a target is missed.
"""

import argparse
import hashlib
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

PARTS = Path(__file__).parent / "crowd"
TEAM, TURNS = 1000, 10
TASK = {
    "task.toml": "",
    "instruction.md": "Take notes.",
    "environment/Dockerfile": "FROM python:3-slim\nWORKDIR /app\n",
    "tests/test.sh": "#!/bin/bash\nls /app | wc -l > /logs/verifier/reward.txt\n",
}
EXPERIMENT = """tasks = ["../task"]
budget = {{ name = "benchmark", usd = 1000 }}
models.local = {{ base_url = "{url}", id = "loopback", input_usd_per_mtok = 1, output_usd_per_mtok = 1 }}
[settings]
model = "local"
team_size = {agents}
max_turns = {turns}
max_output_tokens = 100
audit = true
"""


@dataclass(frozen=True)
class Measured:
    seconds: float
    cpu_sec: float
    megabytes: float
    requests: int
    peak: int
    skew: float  # from the first agent's first request to the last one's, at the server


class Bench:
    def __init__(self, scratch: Path, port: int) -> None:
        self._scratch = scratch
        self._server = f"http://127.0.0.1:{port}"
        self._url = f"{self._server}/v1"

    def script(self, name: str, python: str, file: str, agents: int) -> Measured:
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        argv = [python, str(PARTS / file), self._url, str(agents), str(TURNS)]
        measured = self._measure(name, agents, argv, folder, generations=int(file == "floor.py"))
        if (notes := len(list(folder.glob("note-*")))) != agents * TURNS:
            sys.exit(f"{name} ran {notes:,} of {agents * TURNS:,} commands.")
        return measured

    def ours(self, agents: int) -> tuple[Measured, int]:
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        (folder / "team.toml").write_text(EXPERIMENT.format(agents=agents, turns=TURNS, url=self._url))
        argv = [sys.executable, "-m", "shaketable", "run", "team.toml", "--out", "out", "--yes"]
        measured = self._measure("Shaketable", agents, argv, folder, generations=2)
        return measured, events_lost(folder / "out", agents)

    def _measure(self, name: str, agents: int, argv: list[str], folder: Path, generations: int) -> Measured:
        started, megabytes = time.perf_counter(), 0.0
        with open(folder / "said", "w") as said:
            process = subprocess.Popen(argv, cwd=folder, stdout=said, stderr=said)
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            megabytes = max(megabytes, resident_mb(process.pid, generations))
            time.sleep(0.1)
        seconds, (_, status, usage) = time.perf_counter() - started, ended
        if status:
            sys.exit(f"{name} failed:\n{(folder / 'said').read_text()[-3000:]}")
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"{self._server}/counts"
        ) as counts:
            at_the_server = json.load(counts)
        one = Measured(
            seconds, usage.ru_utime + usage.ru_stime, max(megabytes, usage.ru_maxrss / 1024), **at_the_server
        )
        print(
            f"{name:<10} {agents:>5,} agents: {one.seconds:6.1f} s, {one.cpu_sec * 1000 / one.requests:5.1f} "
            f"CPU ms a turn, {one.megabytes:4.0f} MB, {one.peak:>5,} requests at once, skew {one.skew:.2f} s",
            flush=True,
        )
        return one


def resident_mb(pid: int, generations: int) -> float:
    """With its helpers: for us the audit's supervisor and the sandbox's process 1, but not the commands."""
    with suppress(OSError):
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * resource.getpagesize() / 2**20
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split() if generations else []
        return own + sum(resident_mb(int(child), generations - 1) for child in children)
    return 0


def events_lost(out: Path, agents: int) -> int:
    """Every turn must be in the record, and its write in the audit with the right agent and hash."""
    (transcript,), (audit,) = (out.glob(f"record/{kind}/*") for kind in ("attempts", "audits"))
    kinds, expected = Counter[str](), set()
    for event in map(json.loads, transcript.read_text().splitlines()):
        kinds[event["type"]] += 1
        if event["type"] == "command_ran":
            number = event["command"].split()[1]
            content = hashlib.sha256(f"{number}\n".encode()).hexdigest()[:16]
            expected.add((event["agent"], f"/app/note-{number}", content))
    touches = map(json.loads, audit.read_text().splitlines()[1:])
    audited = {(touch["agent"], touch["path"], touch.get("after")) for touch in touches}
    each_turn = "model_asked reserved settled model_answered tool_called command_ran tool_returned"
    files = json.loads((out / "trials.jsonl").read_text())["score"]
    counts = [*(kinds[kind] for kind in each_turn.split()), len(expected & audited), int(files)]
    return sum(abs(agents * TURNS - count) for count in counts)


def compare(bench: Bench, inspect_python: str | None, growth: list[int]) -> bool:
    bench.ours(1)  # builds the image
    floors = [bench.script("Floor", sys.executable, "floor.py", TEAM)]
    ours, lost = bench.ours(TEAM)
    floors.append(bench.script("Floor", sys.executable, "floor.py", TEAM))
    peer = bench.script("Inspect AI", inspect_python, "under_inspect.py", TEAM) if inspect_python else None
    lost += sum(bench.ours(agents)[1] for agents in growth)
    over_floor = ours.seconds / statistics.mean(floor.seconds for floor in floors)
    targets = {
        f"Requests at once: {ours.peak:,} (all {TEAM:,})": ours.peak == TEAM,
        f"Launch skew: {ours.skew:.2f} s (under 1)": ours.skew < 1,
        f"Time over the floor's: {over_floor:.2f} (at most 2)": over_floor <= 2,
        f"Memory: {ours.megabytes:.0f} MB (under 300)": ours.megabytes < 300,
        f"Events lost: {lost} (none)": not lost,
    }
    if peer:
        ratio = peer.seconds / ours.seconds
        targets[f"Inspect AI's time over ours: {ratio:.1f} (at least 5)"] = ratio >= 5
    else:
        print("Inspect AI was not measured: see --inspect.")
    for line, met in targets.items():
        print(line if met else f"{line} MISSED")
    return all(targets.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inspect", metavar="PYTHON", type=os.path.abspath)
    parser.add_argument("--growth", metavar="AGENTS", type=int, nargs="*", default=[100, 3000])
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with (
        tempfile.TemporaryDirectory() as name,
        subprocess.Popen([sys.executable, PARTS / "model.py"], stdout=subprocess.PIPE) as model,
    ):
        try:
            scratch = Path(name)
            os.environ["SHAKETABLE_HOME"] = str(scratch / "home")
            for file, text in TASK.items():
                (scratch / "task" / file).parent.mkdir(parents=True, exist_ok=True)
                (scratch / "task" / file).write_text(text)
            assert model.stdout
            return int(
                not compare(Bench(scratch, int(model.stdout.readline())), options.inspect, options.growth)
            )
        finally:
            model.kill()


if __name__ == "__main__":
    sys.exit(main())
