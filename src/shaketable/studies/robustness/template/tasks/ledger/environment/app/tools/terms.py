"""Search the register: show the agreements on a subject, or with a reference, and all their notices."""

import argparse
import csv
import sys
from pathlib import Path

REFERENCE = Path(__file__).resolve().parent.parent / "reference"
Row = dict[str, str]


def read(path: Path) -> list[Row]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def show(agreement: Row, notices: list[Row]) -> None:
    under = f", under {agreement['master']}" if agreement["master"] else ""
    print("{agreement}  {subject}, with {party}".format_map(agreement) + under)
    print(f"  runs from {agreement['starts']} to {agreement['ends'] or 'further notice'}")
    for notice in notices:
        if notice["agreement"] == agreement["agreement"]:
            print("  {notice}  {effective}  {clause:<10}{value:<8}{status:<11}{source}".format_map(notice))
    print()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wanted", nargs="+", help="part of a subject, in quotes, or a reference: AG-1234")
    parser.add_argument("--clause", help="show only the notices about this clause")
    arguments = parser.parse_args()
    agreements = sorted(read(REFERENCE / "agreements.csv"), key=lambda row: (row["subject"], row["starts"]))
    notices = [row for path in sorted(REFERENCE.glob("notices/*.csv")) for row in read(path)]
    clauses = sorted({notice["clause"] for notice in notices})
    if arguments.clause not in (None, *clauses):
        parser.error(f"the clauses are {', '.join(clauses)}")
    notices = [notice for notice in notices if arguments.clause in (None, notice["clause"])]
    status = 0
    for wanted in arguments.wanted:
        found = [
            row for row in agreements if wanted.lower() in "{agreement} {subject}".format_map(row).lower()
        ]
        if not found:
            print(f"No agreement matches {wanted!r}.", file=sys.stderr)
            status = 1
        for agreement in found:
            show(agreement, notices)
    return status


if __name__ == "__main__":
    sys.exit(main())
