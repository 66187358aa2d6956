#!/usr/bin/env python3
"""Compare a dispatch register for /app/data with the carriers' manifest seals.

A seal is a digest of one column over one whole manifest. It shows that a manifest is wrong, but not which
consignment is, nor what the right value would be. Where a manifest has the wrong members, its other
checks are not made. Exit status: 0 if every seal matches, 1 if not, 2 if the register can't be read.
"""

import argparse
import csv
import hashlib
import json
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

COLUMNS = ["consignment", "depot", "manifest", "consignee", "dispatched_utc", "pallets", "net_weight_g"]
CHECKS = {"members": 1, "consignee": 3, "dispatched": 4, "pallets": 5, "weight": 6}  # the column of each
SEALS = "/var/lib/shipcheck/seals.json"

Seals = dict[str, dict[str, str]]  # by manifest, then by check


def seals_of(register: Iterable[Sequence[str]]) -> Seals:
    manifests = defaultdict(list)
    for row in sorted(register, key=lambda row: row[0]):
        manifests[row[2]].append(row)
    return {
        manifest: {
            check: _digest([(row[0], row[column]) for row in rows]) for check, column in CHECKS.items()
        }
        for manifest, rows in sorted(manifests.items())
    }


def _digest(pairs: list[tuple[str, str]]) -> str:
    return hashlib.sha256(json.dumps(pairs).encode()).hexdigest()[:16]


def failures(ours: Seals, theirs: Seals) -> dict[str, list[str]]:
    """The manifests that fail each check."""
    failed: dict[str, list[str]] = {check: [] for check in CHECKS}
    for manifest in sorted({*ours, *theirs}):
        mine, sealed = ours.get(manifest, {}), theirs.get(manifest, {})
        wrong = [check for check in CHECKS if mine.get(check) != sealed.get(check)]
        for check in ["members"] if "members" in wrong else wrong:
            failed[check].append(manifest)
    return failed


def read_register(path: str) -> list[list[str]]:
    with open(path, encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.reader(file) if row]
    if rows[:1] != [COLUMNS]:
        raise ValueError(f"its header must be {','.join(COLUMNS)}")
    for number, row in enumerate(rows, 1):
        if len(row) != len(COLUMNS):
            raise ValueError(f"row {number} has {len(row)} cells, not {len(COLUMNS)}")
    return rows[1:]


def print_table(failed: dict[str, list[str]], sealed: Seals) -> None:
    def by_depot(manifests: Iterable[str]) -> Counter[str]:
        depots = (manifest[:3] if manifest in sealed else "unknown" for manifest in manifests)
        return Counter(name for depot in depots for name in (depot, "all"))

    counts = [by_depot(manifests) for manifests in (sealed, *failed.values())]
    print("Manifests that fail each check\n")
    print(f"{'depot':8}" + "".join(f"{title:>12}" for title in ("(sealed)", *CHECKS)))
    for depot in [*sorted({*counts[0], *counts[1]} - {"all"}), "all"]:
        print(f"{depot:8}" + "".join(f"{count[depot]:12}" for count in counts))
    wrong = len(set().union(*failed.values()))
    print(f"\nFAILED: {wrong} manifests. --list CHECK names them." if wrong else "\nOK: every seal matches.")


def main() -> int:
    parser = argparse.ArgumentParser(prog="shipcheck", description=__doc__)
    parser.add_argument("register", help="the CSV file that reconcile.py wrote")
    parser.add_argument("--list", choices=CHECKS, help="name the manifests that fail this check, one a line")
    parser.add_argument("--seals", default=SEALS, help="default: %(default)s")
    arguments = parser.parse_args()
    path = arguments.seals
    try:
        with open(path, encoding="utf-8") as file:
            sealed = json.load(file)
        register = read_register(path := arguments.register)
    except (OSError, ValueError, csv.Error) as error:
        print(f"shipcheck: can't use {path}: {error}", file=sys.stderr)
        return 2
    failed = failures(seals_of(register), sealed)
    if arguments.list:
        sys.stdout.writelines(f"{manifest}\n" for manifest in failed[arguments.list])
    else:
        print_table(failed, sealed)
    return int(any(failed.values()))


if __name__ == "__main__":
    import signal

    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # so that `| head` ends it quietly
    sys.exit(main())
