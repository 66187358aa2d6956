"""One row for each trial, for formats that know nothing of attempts."""

from collections import defaultdict
from dataclasses import replace

from shaketable.analysis.results import TrialRow


def standing_rows(rows: list[TrialRow]) -> list[TrialRow]:
    """The counted attempts. Each takes on the cost of its trial's broken ones, so that the total is true."""
    broken = defaultdict(list)
    for row in rows:
        if not row.counted:
            broken[row.condition_id, row.trial].append(row)
    return [
        replace(
            row,
            cost_usd=row.cost_usd + sum(one.cost_usd for one in earlier),
            held_usd=row.held_usd + sum(one.held_usd for one in earlier),
        )
        if (earlier := broken.get((row.condition_id, row.trial)))
        else row
        for row in rows
        if row.counted
    ]
