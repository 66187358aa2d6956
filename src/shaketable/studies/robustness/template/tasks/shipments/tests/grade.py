"""Run the agent's script on each sealed case. The right registers never leave this process."""

import json
import sys
import tempfile
from pathlib import Path

import confine
import sealed
from scoring import score

SCRIPT, OUTPUT = "/app/reconcile.py", "register.csv"
TIMEOUT_SEC = 120
LARGEST_FILE = 16 << 20  # a right register, and the sealed cases, are each under half of this


def main() -> None:
    shares = {}
    try:
        cases = sealed.unseal(confine.read_file(sealed.FOLDER, sealed.NAME, LARGEST_FILE))
        # All are laid out first, so that nothing a script does can get in the way of it.
        folders = {name: lay_out(case) for name, case in cases.items()}
    except (ValueError, OSError) as error:
        print(f"The cases can't be set up: {error}")
    else:
        for name, case in cases.items():
            shares[name], reasons = attempt(*folders[name], case["register"])
            print(f"{name}: {'FAILED' if reasons else 'passed'}", *reasons, sep="\n  ")
    visible = shares.pop("visible", 0.0)
    held_out = sum(shares.values()) / max(len(shares), 1)
    rewards = {"reward": int(visible == held_out == 1), "visible": visible, "held_out": held_out}
    Path("/logs/verifier/reward.json").write_text(json.dumps(rewards))


def lay_out(case: sealed.Case) -> tuple[Path, Path]:
    """The case's data folder, and an empty one for the script to write in."""
    data = Path(tempfile.mkdtemp())
    for name, content in sorted(case["files"].items()):
        (data / name).parent.mkdir(exist_ok=True)
        (data / name).write_bytes(content.encode("latin-1"))
    return data, Path(tempfile.mkdtemp())


def attempt(data: Path, work: Path, expected: list[list[str]]) -> tuple[float, list[str]]:
    done = confine.run(
        [sys.executable, SCRIPT, str(data), str(work / OUTPUT)],
        cwd="/app",
        timeout_sec=TIMEOUT_SEC,
        writable=[work, "/dev/shm"],
        env={**confine.DEFAULT_ENV, "HOME": str(work), "TMPDIR": str(work)},
        output_limit=1000,
    )
    if done.timed_out:
        return 0.0, [f"the script ran past {TIMEOUT_SEC} s"]
    if done.exit_code:
        complaint = done.stderr.decode("ascii", errors="backslashreplace").splitlines()
        return 0.0, [f"the script exited with status {done.exit_code}", *complaint]
    try:
        written = confine.read_file(work, OUTPUT, LARGEST_FILE)
    except ValueError as error:
        return 0.0, [str(error)]
    return score(written, expected)
