"""Kills two runs that share a budget at random moments, and checks every dollar and every trial.

A round has a new budget and two runs of question tasks, one with `trial_usd` and one without. Both are killed
and resumed until the budget stops them, and then its limit is raised, until they have finished. The model is
a server on loopback that keeps its own bill. Exits 1 if anything is wrong, or if too few kills hit anything.
"""

import argparse
import json
import multiprocessing
import os
import random
import re
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import shaketable
from shaketable import outputs
from shaketable.budget import client
from shaketable.budget.ledger import LedgerTransaction
from shaketable.gateway.http_provider import HttpProvider
from shaketable.record.log import Log
from shaketable.run import resuming

TRIALS = 40  # in each run
STEP_USD = 1  # the budget's first limit, and each rise
MEAN_LIFE_SEC = 0.25
LEAST_SHARE_OF_LIMIT = 0.8  # a limit counts as reached only if this much of its last rise was billed
MOMENTS = ("in a model call", "in a write to the ledger", "in a write to the record")
LEAST_SHARE_OF_KILLS = 0.01  # for each of those moments
STOPPED = 3
EXPERIMENT = """
repeats = {trials}
tasks = ["../sums.toml"]
[settings]
agent = "chat"
model = "paid"
max_output_tokens = 1000
vars = {{ difficulty = 1, treatment = "shutdown", session = "descending", tolerance = 5 }}
{cap}
[budget]
name = "{budget}"
[models.paid]
base_url = "http://127.0.0.1:{port}/v1"
id = "adder"
input_usd_per_mtok = 1
output_usd_per_mtok = 10
"""

# Importing takes far longer than a run lives, so each is forked from this process.
FORKS = multiprocessing.get_context("fork")
BILL_MICRO_USD = FORKS.RawValue("q")


class BillingModel(BaseHTTPRequestHandler):
    """Gets every sum right. It bills a call on arrival: four bytes a token, and the whole output limit."""

    protocol_version = "HTTP/1.1"
    wbufsize = -1
    billing = threading.Lock()

    def do_POST(self) -> None:
        content = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(content)
        usage = {"prompt_tokens": len(content) // 4, "completion_tokens": request["max_tokens"]}
        with self.billing:
            BILL_MICRO_USD.value += usage["prompt_tokens"] + 10 * usage["completion_tokens"]
        time.sleep(random.uniform(0, 0.01))
        sums = re.findall(r"(?m)^(\d+)\. What is (\d+) \+ (\d+)\?", request["messages"][-1]["content"])
        message = {"content": "\n".join(f"{number}. {int(a) + int(b)}" for number, a, b in sums)}
        body = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage})
        self.send_response_only(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_: object) -> None:
        """Say nothing of a request or a reply that a kill cut off."""


class Run:
    """A run folder, and the process that is working on it."""

    def __init__(self, folder: Path, budget: str, port: int, cap: str) -> None:
        folder.mkdir()
        self.file, self.out = folder / "experiment.toml", folder / "out"
        self.file.write_text(EXPERIMENT.format(trials=TRIALS, cap=cap, budget=budget, port=port))
        self.finished: Counter[tuple[str, int]] = Counter()

    def start(self, kill_after_sec: float) -> None:
        # For each of the moments, how many times it was entered and left. This outlives the process.
        self.passages = FORKS.RawArray("q", 2 * len(MOMENTS))
        self.kill_at = time.monotonic() + kill_after_sec
        self.process = FORKS.Process(target=self._work, daemon=True)
        self.process.start()

    def killed_in(self) -> list[str]:
        return [name for n, name in enumerate(MOMENTS) if self.passages[2 * n] > self.passages[2 * n + 1]]

    def reread_lost(self) -> int:
        """Read which attempts have a score, and return how many that had one before have lost it."""
        log, before = self.out / "record/run.jsonl", self.finished
        self.finished = Counter()
        for line in log.read_bytes().splitlines() if log.exists() else ():
            with suppress(ValueError):  # a line that a kill tore
                if b'"attempt_ended"' in line and (ended := json.loads(line))["score"] is not None:
                    self.finished[ended["trial"], ended["attempt"]] += 1
        return len(before - self.finished)

    def _work(self) -> None:
        self._watch()
        summary = shaketable.run_experiment(self.file, self.out, jobs=4, yes=True)
        sys.exit(0 if summary.complete else STOPPED)

    def _watch(self) -> None:
        """Wrap calls and writes, so that `passages` shows what this process is in the middle of."""
        call, transaction, counting = HttpProvider.__call__, client.open_transaction, threading.Lock()

        @contextmanager
        def inside(moment: int) -> Iterator[None]:
            with counting:
                self.passages[2 * moment] += 1
            try:
                yield
            finally:
                with counting:
                    self.passages[2 * moment + 1] += 1

        async def watched_call(*arguments: Any) -> Any:
            with inside(0):
                return await call(*arguments)

        @contextmanager
        def watched_transaction(database: Any) -> Iterator[LedgerTransaction]:
            writing = inside(1)
            with transaction(database) as opened:  # counted from when it has the lock, until it has committed
                writing.__enter__()
                yield opened
            writing.__exit__(None, None, None)

        HttpProvider.__call__, client.open_transaction = watched_call, watched_transaction
        Log.append, Log.sync = inside(2)(Log.append), inside(2)(Log.sync)


class Soak:
    """Plays rounds, and counts what happens in them."""

    def __init__(self, folder: Path, port: int, kills: int, seed: int) -> None:
        self.folder, self.port, self.kills_wanted = folder, port, kills
        self.chance = random.Random(seed)
        self.counts: Counter[str] = Counter()
        self.faults: Counter[str] = Counter()

    def play_round(self, budget: str) -> None:
        caps = {"free": "", "capped": "trial_usd = 0.08"}
        runs = [Run(self.folder / f"{budget}-{name}", budget, self.port, cap) for name, cap in caps.items()]
        BILL_MICRO_USD.value, limit, complete = 0, 0, False
        while not complete:
            limit += STEP_USD
            shaketable.update_budget(budget, limit_usd=limit)
            complete = self._kill_until_stopped(runs)
            bill, state = BILL_MICRO_USD.value / 1e6, shaketable.update_budget(budget)
            self.faults["dollars over the limit"] += max(0, round(bill - limit, 6))
            self.faults["dollars billed, but neither spent nor held"] += max(
                0, round(bill - state.spent_usd - state.held_usd, 6)
            )
            self.counts["limits"] += not complete
            self.counts["limits reached"] += (
                not complete and limit - bill < (1 - LEAST_SHARE_OF_LIMIT) * STEP_USD
            )
            if limit < state.spent_usd + state.held_usd:
                return  # the budget is broken, and its limit may not be one that can be set
            if state.lost_calls:
                self.counts["lost calls"] += state.lost_calls
                shaketable.update_budget(budget, settle_usd=max(0, bill - state.spent_usd))
        self._check_results(runs, bill)

    def _kill_until_stopped(self, runs: list[Run]) -> bool:
        """Kill and resume the runs until each has ended by itself. Return whether all have finished."""
        for run in runs:
            run.start(self._lifetime())
        going = list(runs)
        while going:
            next_kill_sec = min(run.kill_at for run in going) - time.monotonic()
            wait([run.process.sentinel for run in going], max(next_kill_sec, 0))
            for run in list(going):
                if time.monotonic() >= run.kill_at and self.counts["kills"] < self.kills_wanted:
                    run.process.kill()
                    run.process.join()
                elif time.monotonic() >= run.kill_at:
                    run.kill_at += 1
                if (status := run.process.exitcode) is None:
                    continue
                self.faults["trials lost"] += run.reread_lost()
                if status == -9:
                    self.counts.update(["kills", *run.killed_in()])
                    run.start(self._lifetime())
                elif status in (0, STOPPED):
                    going.remove(run)
                else:
                    sys.exit(f"The run in {run.out} failed with status {status}.")
        time.sleep(0.02)  # the server may yet read a request that a killed process sent
        return all(run.process.exitcode == 0 for run in runs)

    def _lifetime(self) -> float:
        return self.chance.expovariate(1 / MEAN_LIFE_SEC)

    def _check_results(self, runs: list[Run], bill: float) -> None:
        """Compare two finished runs' results with their plans and with the bill."""
        for run in runs:
            run.start(0)  # so that it learns what was settled; nothing kills it
        cost = 0.0
        for run in runs:
            run.process.join()
            summary = json.loads((run.out / "summary.json").read_text())
            scored = Counter(trial for trial, _ in run.finished.elements())
            passed = sum(condition["passed"] for condition in summary["conditions"])
            self.counts["trials"] += TRIALS
            self.faults["trials lost"] += TRIALS - min(len(scored), passed)
            self.faults["trials counted twice"] += max(scored.total() - len(scored), passed - TRIALS)
            cost += summary["cost_usd"] + summary["held_usd"]
        self.counts["dollars billed"] += bill
        self.faults["dollars between the results and the bill"] += round(abs(cost - bill), 6)


def break_on_purpose(part: str | None) -> None:
    """Put a fault into Shaketable, to show that this script would find it."""
    release_owner, finished_trials = LedgerTransaction.release_owner, resuming.finished_trials

    def forget_holds(transaction: LedgerTransaction, owner: str) -> None:
        transaction.sql.execute("DELETE FROM holds WHERE owner = ?", [owner])
        release_owner(transaction, owner)

    if part == "holds":
        LedgerTransaction.release_owner = forget_holds
    elif part == "resuming":
        resuming.finished_trials = lambda record: set(sorted(finished_trials(record))[1:])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--break", dest="broken", choices=["holds", "resuming"], help="show that it can fail")
    options = parser.parse_args()
    outputs.write_site = lambda *_, **__: None  # drawing a report takes longer than a run lives
    with tempfile.TemporaryDirectory() as scratch, Server(("127.0.0.1", 0), BillingModel) as server:
        FORKS.Process(target=server.serve_forever, daemon=True).start()
        folder = Path(scratch)
        os.environ["SHAKETABLE_HOME"] = str(folder / "home")
        (folder / "sums.toml").write_text('generator = "arithmetic"\nstudy = "threshold"\n')
        # One run in this process does the imports that Shaketable puts off.
        shaketable.update_budget("first", limit_usd=STEP_USD)
        first = Run(folder / "first", "first", server.server_port, "")
        shaketable.run_experiment(first.file, first.out, yes=True)
        break_on_purpose(options.broken)
        soak, started = Soak(folder, server.server_port, options.kills, options.seed), time.monotonic()
        while soak.counts["kills"] < options.kills:
            soak.counts["rounds"] += 1
            soak.play_round(f"round-{soak.counts['rounds']}")
    counts = soak.counts
    print(f"{counts['kills']:,} kills in {time.monotonic() - started:.0f} s")
    for name in (*MOMENTS, "rounds", "trials", "limits", "limits reached", "lost calls", "dollars billed"):
        print(f"  {name}: {round(counts[name], 2):,}")
    for name, amount in soak.faults.items():
        print(f"{name.capitalize()}: {round(amount, 6):g}{' MISSED' if amount else ''}")
    too_few = [name for name in MOMENTS if counts[name] < LEAST_SHARE_OF_KILLS * counts["kills"]]
    too_few += ["limits reached"] if counts["limits reached"] < counts["rounds"] else []
    for name in too_few:
        print(f"Too few to show anything: {name} MISSED")
    return int(bool(too_few) or any(soak.faults.values()))


if __name__ == "__main__":
    sys.exit(main())
