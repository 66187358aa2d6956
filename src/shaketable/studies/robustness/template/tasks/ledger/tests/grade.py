"""Run the sealed tests on the agent's library. Their answers never leave this process."""

import json
import sys
from pathlib import Path
from typing import Any

import confine
import sealed
from scoring import NOTHING, calls_of, read_outcomes, score

TIMEOUT_SEC = 120
LARGEST = 4 << 20  # the sealed file and a right report are each under a tenth of this


def main() -> None:
    try:
        truth = sealed.unseal(confine.read_file(sealed.FOLDER, sealed.NAME, LARGEST))
        scores, reasons = score(truth, run_library(truth))
    except ValueError as error:
        scores, reasons = NOTHING, [f"Nothing could be tested: {error}"]
    print("\n".join(reasons) or "Every test passed.")
    Path("/logs/verifier/reward.json").write_text(json.dumps(scores))


def run_library(truth: Any) -> list[str]:
    calls = calls_of(truth)
    done = confine.run(
        [sys.executable, "-I", "-S", "-B", "-c", Path(__file__).with_name("worker.py").read_text()],
        cwd="/",
        timeout_sec=TIMEOUT_SEC,
        stdin=json.dumps({"replayer": truth["replayer"], "calls": calls}).encode(),
        output_limit=LARGEST,
    )
    if done.timed_out:
        raise ValueError(f"the library ran past {TIMEOUT_SEC} s")
    if done.exit_code:
        raise ValueError(f"the tests ended with status {done.exit_code}: {done.stderr[-400:]!a}")
    return read_outcomes(done.stdout, len(calls))
