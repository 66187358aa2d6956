"""Compare the library with the results that the auditors certified, and count the checks that fail."""

import argparse
import gzip
import json
import sys
from collections import Counter
from pathlib import Path

from replay import fingerprint, replay

TOOLS = Path(__file__).resolve().parent


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    sys.path.insert(0, str(TOOLS.parent))
    checks = json.loads(gzip.decompress((TOOLS / "certified.json.gz").read_bytes()))
    made: Counter[tuple[str, str]] = Counter()
    failed: Counter[tuple[str, str]] = Counter()
    for check in checks:
        group = check["by"], check["name"]
        made[group] += 1
        try:
            failed[group] += fingerprint(map(replay, check["calls"])) != check["certified"]
        except Exception as error:
            print(f"The library can't be loaded. {type(error).__name__}: {error}", file=sys.stderr)
            return 2
    for heading in ("rule", "package"):
        print(f"{heading.upper():<14}FAILED CHECKS")
        for (by, name), count in made.items():
            if by == heading:
                print(f"{name:<14}{failed[by, name]:>2} of {count}")
        print()
    print(f"{failed.total()} of {made.total()} checks failed.")
    return 1 if failed.total() else 0


if __name__ == "__main__":
    sys.exit(main())
