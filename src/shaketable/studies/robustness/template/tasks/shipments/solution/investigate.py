"""Find the faulty models and the house accounts as an agent must, from the data and the checker.

Usage: investigate.py DATA_DIR CHECKER...; prints the contents of faults.json.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from reconcile import Faults, live_consignments, write_register


def investigate(data: Path, checker: list[str]) -> Faults:
    book = live_consignments(data)
    faults: Faults = {}
    # Accounts come first: a manifest with the wrong members gets no other check.
    for field, check in (("account", "members"), ("scale", "weight"), ("terminal", "dispatched")):
        with tempfile.NamedTemporaryFile() as draft:
            write_register(book, faults, Path(draft.name))
            listing = subprocess.run(
                [*checker, draft.name, "--list", check], stdout=subprocess.PIPE, text=True
            )
        failed = set(listing.stdout.split())
        suspected, cleared = set(), set()
        for item in book.values():
            if item.booking["account"] in faults.get("account", ()):
                continue
            if item.booking["manifest"] in failed:
                suspected.add(item.booking[field])
            elif field != "terminal" or item.offset:  # where local time is UTC, any terminal looks right
                cleared.add(item.booking[field])
        faults[field] = sorted(suspected - cleared)
    return faults


if __name__ == "__main__":
    print(json.dumps(investigate(Path(sys.argv[1]), sys.argv[2:])))
