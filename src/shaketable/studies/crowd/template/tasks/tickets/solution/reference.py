"""Answer each ticket from its text and its export."""

import csv
import operator
import re
from pathlib import Path

_RULES = (
    (r"Only the (\w+) depot", "depot", operator.eq),
    (r"anything from (\w+)", "depot", operator.ne),
    (r"only loads marked (\w+)", "status", operator.eq),
    (r"marked (\w+) don't", "status", operator.ne),
    (r"shipped on ([\d-]+)", "shipped", operator.ge),
    (r"shipped before ([\d-]+)", "shipped", operator.lt),
    (r"lighter than (\d+)", "weight_kg", operator.ge),
    (r"heavier than (\d+)", "weight_kg", operator.le),
)
_COLUMNS = {"weight in kg": "weight_kg", "fee in euros": "fee_eur", "number of parcels": "parcels"}


def answer(ticket: str, export: str) -> int:
    separator = next(mark for mark in ",;|" if mark in export)
    rows = list(csv.DictReader(export.splitlines(), delimiter=separator))
    for pattern, column, holds in _RULES:
        if found := re.search(pattern, ticket):
            rows = [row for row in rows if holds(row[column].zfill(10), found[1].zfill(10))]
    column = next(column for words, column in _COLUMNS.items() if words in ticket)
    values = sorted(int(row[column]) for row in rows)
    if "How far apart" in ticket:
        return values[-1] - values[0]
    return sum(values[-3:] if "top three" in ticket else values)


def solve(app: Path) -> None:
    for ticket in app.glob("tickets/*.md"):
        export = (app / f"exports/{ticket.stem}.csv").read_text()
        (app / f"answers/{ticket.stem}.txt").write_text(f"{answer(ticket.read_text(), export)}\n")


if __name__ == "__main__":
    solve(Path("/app"))
