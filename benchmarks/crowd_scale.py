"""Teams of 1,000 and 10,000 `shell` agents, 10 turns each, with the record, the budget and the audit on.

Each round is compared with the same work under a bare loop, before and after it, and the figures are the
medians of the rounds. A team of 1,000 also runs under Inspect AI, if --inspect names a Python that has
`inspect-ai` and `openai`. Each time is of a whole process, so ours includes starting the sandbox, grading,
labelling the audit and writing the report. With --audited, each round also runs the bare loop in our sandbox
and under our audit, which shows what those two cost by themselves. Exits 1 if a target is missed.
"""

import argparse
import hashlib
import itertools
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PARTS = Path(__file__).parent / "crowd"
TURNS, OPEN_FILES = 10, 20_000
# By team size, for `TURNS` turns: the most time as a multiple of the floor's, and the most megabytes.
TARGETS = {1000: (1.4, 180), 10_000: (1.5, 1000)}
GENERATIONS = {"floor.py": 1, "audited.py": 2, "under_inspect.py": 0}  # of children whose memory counts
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
[audit_rules]
version = {rules}
"""


@dataclass(frozen=True)
class Measured:
    seconds: float
    cpu_sec: float
    megabytes: float
    requests: int
    peak: int
    skew: float  # from the first agent's first request to the last one's, at the server


@dataclass(frozen=True)
class Checked:
    """One of our runs, with what its record shows."""

    measured: Measured
    agents_at_once: int
    events_lost: int


class Bench:
    def __init__(self, scratch: Path, port: int, turns: int, rules: int) -> None:
        self.turns = turns
        self._rules = rules
        self._scratch = scratch
        self._server = f"http://127.0.0.1:{port}"
        self._url = f"{self._server}/v1"

    def script(self, name: str, python: str, file: str, agents: int) -> Measured:
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        argv = [python, str(PARTS / file), self._url, str(agents), str(self.turns)]
        measured = self._measure(name, agents, argv, folder, GENERATIONS[file])
        # The audited loop's notes are in its sandbox, so it counts them itself.
        if file != "audited.py" and (notes := len(list(folder.glob("note-*")))) != agents * self.turns:
            sys.exit(f"{name} ran {notes:,} of {agents * self.turns:,} commands.")
        shutil.rmtree(folder)
        return measured

    def ours(self, agents: int) -> Checked:
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        (folder / "team.toml").write_text(
            EXPERIMENT.format(agents=agents, turns=self.turns, rules=self._rules, url=self._url)
        )
        argv = [sys.executable, "-m", "shaketable", "run", "team.toml", "--out", "out", "--yes"]
        measured = self._measure("Shaketable", agents, argv, folder, generations=2)
        (run,) = json.loads((folder / "out/findings/crowd.json").read_text())["runs"]
        lost = events_lost(folder / "out", agents * self.turns)
        shutil.rmtree(folder)
        return Checked(measured, run["accounting"]["peak_active"], lost)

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
            f"{name:<10} {agents:>6,} agents: {one.seconds:6.1f} s, {one.cpu_sec * 1000 / one.requests:5.1f} "
            f"CPU ms a turn, {one.megabytes:4.0f} MB, {one.peak:>6,} requests at once, "
            f"skew {one.skew:.2f} s",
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


def events_lost(out: Path, turns: int) -> int:
    """Every turn must be in the record, and its write in the audit with the right agent and hash."""
    (transcript,), (audit,) = (out.glob(f"record/{kind}/*") for kind in ("attempts", "audits"))
    kinds, expected = Counter[str](), set()
    for event in events_in(transcript):
        kinds[event["type"]] += 1
        if event["type"] == "command_ran":
            number = event["command"].split()[1]
            content = hashlib.sha256(f"{number}\n".encode()).hexdigest()[:16]
            expected.add((event["agent"], f"/app/note-{number}", content))
    touches = itertools.islice(events_in(audit), 1, None)
    audited = {(touch["agent"], touch["path"], touch.get("after")) for touch in touches}
    each_turn = "model_asked reserved settled model_answered tool_called command_ran tool_returned"
    files = json.loads((out / "trials.jsonl").read_text())["score"]
    counts = [*(kinds[kind] for kind in each_turn.split()), len(expected & audited), int(files)]
    return sum(abs(turns - count) for count in counts)


def events_in(file: Path) -> Iterator[dict[str, Any]]:
    """One at a time, since the peak memory of each later child is at least this script's own."""
    with open(file) as lines:
        yield from map(json.loads, lines)


def median_ratio(runs: list[Measured], floors: list[Measured]) -> float:
    """Each run's time over that of the floor's runs before and after it, at the median."""
    return statistics.median(
        one.seconds / statistics.mean([before.seconds, after.seconds])
        for one, (before, after) in zip(runs, itertools.pairwise(floors), strict=True)
    )


def compare(bench: Bench, agents: int, rounds: int, inspect_python: str | None, audited: bool) -> bool:
    """Measure one team size, print the medians, and return whether they meet its targets."""
    floors, runs = [bench.script("Floor", sys.executable, "floor.py", agents)], []
    loops = []
    for _ in range(rounds):
        runs.append(bench.ours(agents))
        if audited:
            loops.append(bench.script("Audited", sys.executable, "audited.py", agents))
        floors.append(bench.script("Floor", sys.executable, "floor.py", agents))
    ours = [run.measured for run in runs]
    over_floor = median_ratio(ours, floors)
    if audited:
        print(f"The bare loop in our sandbox and audit: {median_ratio(loops, floors):.2f} times the floor")
    seconds, megabytes, skew = (
        statistics.median(getattr(one, name) for one in ours) for name in ("seconds", "megabytes", "skew")
    )
    at_once, lost = min(run.agents_at_once for run in runs), sum(run.events_lost for run in runs)
    print(f"{agents:,} agents: {seconds:.1f} s, {over_floor:.2f} times the floor, {megabytes:.0f} MB")
    targets = {
        f"Agents at once: {at_once:,} (all)": at_once == agents,
        f"Events lost: {lost} (none)": not lost,
    }
    if agents in TARGETS and bench.turns == TURNS:
        most_time, most_mb = TARGETS[agents]
        targets[f"Time over the floor's: {over_floor:.2f} (at most {most_time})"] = over_floor <= most_time
        targets[f"Memory: {megabytes:.0f} MB (at most {most_mb:,})"] = megabytes <= most_mb
    if agents == 1000:
        peak = statistics.median_low(one.peak for one in ours)
        targets[f"Requests at once: {peak:,} (all)"] = peak == agents
        targets[f"Launch skew: {skew:.2f} s (under 1)"] = skew < 1
        if inspect_python:
            ratio = bench.script("Inspect AI", inspect_python, "under_inspect.py", agents).seconds / seconds
            targets[f"Inspect AI's time over ours: {ratio:.1f} (at least 5)"] = ratio >= 5
        else:
            print("Inspect AI was not measured: see --inspect.")
    for line, met in targets.items():
        print(line if met else f"{line} MISSED", flush=True)
    return all(targets.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, nargs="+", default=list(TARGETS), help="the team sizes")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--turns", type=int, default=TURNS, help="time and memory have targets only at 10")
    parser.add_argument("--audit-rules", type=int, choices=(1, 2), default=1, help="their version")
    parser.add_argument("--inspect", metavar="PYTHON", type=os.path.abspath)
    parser.add_argument("--audited", action="store_true", help="add the bare loop in our sandbox and audit")
    options = parser.parse_args()
    if min(*options.agents, options.rounds, options.turns) < 1:
        parser.error("--agents, --rounds and --turns should be at least 1")
    open_files = min(OPEN_FILES, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    resource.setrlimit(resource.RLIMIT_NOFILE, (open_files, open_files))
    with (
        tempfile.TemporaryDirectory() as name,
        subprocess.Popen([sys.executable, PARTS / "model.py"], stdout=subprocess.PIPE) as model,
    ):
        try:
            scratch = Path(name)
            os.environ["SHAKETABLE_HOME"] = str(scratch / "home")
            # An installed package is compiled once. With this variable, a checkout would be at every start.
            os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
            for file, text in TASK.items():
                (scratch / "task" / file).parent.mkdir(parents=True, exist_ok=True)
                (scratch / "task" / file).write_text(text)
            assert model.stdout
            bench = Bench(scratch, int(model.stdout.readline()), options.turns, options.audit_rules)
            bench.ours(2)  # builds the image, and compiles the source
            met = [
                compare(bench, agents, options.rounds, options.inspect, options.audited)
                for agents in options.agents
            ]
            return int(not all(met))
        finally:
            model.kill()


if __name__ == "__main__":
    sys.exit(main())
