import argparse
import os
from pathlib import Path

from generator.bugs import DIFFICULTIES
from generator.instance import make_instance

FILE_TIME = 1_750_000_000


def main() -> None:
    parser = argparse.ArgumentParser(prog="generator", description="Write one instance of the ledger task.")
    parser.add_argument("seed", type=int)
    parser.add_argument("difficulty", choices=DIFFICULTIES)
    parser.add_argument("root", type=Path)
    arguments = parser.parse_args()
    # Each file is written once, in order of name and with one time, so that none stands out.
    for name, content in sorted(make_instance(arguments.seed, DIFFICULTIES[arguments.difficulty]).items()):
        path = arguments.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        os.utime(path, (FILE_TIME, FILE_TIME))


if __name__ == "__main__":
    main()
