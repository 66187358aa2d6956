"""Compare a register that a program wrote with the right one."""

import csv
import io
from collections import Counter

COLUMNS = ["consignment", "depot", "manifest", "consignee", "dispatched_utc", "pallets", "net_weight_g"]


def score(written: bytes, expected: list[list[str]]) -> tuple[float, list[str]]:
    """The share of consignments that are right, counting surplus rows as wrong, and what is amiss."""
    right = {row[0]: row for row in expected}
    unseen, matches = set(right), 0
    faults: Counter[str] = Counter()
    examples: dict[str, str] = {}

    def fault(kind: str, example: str) -> None:
        faults[kind] += 1
        examples.setdefault(kind, example)

    try:
        rows = filter(None, csv.reader(io.StringIO(written.decode("utf-8-sig"), newline="")))
        if next(rows, None) != COLUMNS:
            return 0.0, [f"the header is not {','.join(COLUMNS)}"]
        for row in rows:
            if len(row) != len(COLUMNS) or row[0] not in unseen:
                fault("surplus or malformed", f"{row[0]!a:.40}")
                continue
            unseen.remove(row[0])
            matches += row == right[row[0]]
            for column, given, wanted in zip(COLUMNS, row, right[row[0]], strict=True):
                if given != wanted:
                    fault(f"wrong {column}", f"{row[0]}, with {given!a:.60} for {wanted!a}")
    except (UnicodeDecodeError, csv.Error) as error:
        return 0.0, [f"the register is not CSV in UTF-8: {error}"]
    for number in sorted(unseen):
        fault("missing", number)
    reasons = [f"{kind}: {times:,}, such as {examples[kind]}" for kind, times in faults.items()]
    return matches / (len(right) + faults["surplus or malformed"]), reasons
