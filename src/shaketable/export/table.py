"""A tidy CSV file, with a row for each trial, that a spreadsheet can't take for a program."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path

from shaketable.analysis.dataset import Dataset
from shaketable.analysis.results import TrialRow
from shaketable.core.errors import ShaketableError
from shaketable.core.plan import level_text
from shaketable.export.standing import standing_rows
from shaketable.sources.cells import write_label
from shaketable.support.derived import write_derived

_FIRST = ("task", "repeat", "outcome", "score", "passed")
_LEFT_OUT = ("version", "counted", "block", "condition", "scores", "cost_known")
_CONTROLS = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")


def write_table(dataset: Dataset, file: Path) -> Path:
    if any(file.resolve() == source.path.resolve() for source in dataset.sources):
        raise ShaketableError(f"{file}: is one of the files being read. Choose another name.")
    if file.is_dir():
        raise ShaketableError(f"{file}: is a folder. Name a file.")
    write_derived(file, _lines(dataset))
    return file


def _lines(dataset: Dataset) -> Iterator[str]:
    rows = standing_rows(dataset.rows)
    factors = list(dict.fromkeys(name for arm in dataset.arms for name in arm.levels))
    scores = list(dict.fromkeys(name for row in rows for name in row.scores))
    rest = [one.name for one in fields(TrialRow) if one.name not in _FIRST + _LEFT_OUT]
    tables = [name for name in rest if rows and isinstance(getattr(rows[0], name), dict)]
    rest = [name for name in rest if name not in tables]
    counts = list(dict.fromkeys((name, key) for name in tables for row in rows for key in getattr(row, name)))
    yield "\ufeff"  # without it, Excel doesn't read UTF-8
    yield _line(
        [
            "condition",
            *(f"factor.{f}" for f in factors),
            *_FIRST,
            *(f"scores.{s}" for s in scores),
            *rest,
            *map(".".join, counts),
        ]
    )
    for row in rows:
        yield _line(
            [
                dataset.by_id[row.condition_id].name,
                *(level_text(row.condition.get(name, "")) for name in factors),
                *(getattr(row, name) for name in _FIRST),
                *(row.scores.get(name) for name in scores),
                *(None if name == "cost_usd" and not row.cost_known else getattr(row, name) for name in rest),
                *(getattr(row, name).get(key, 0) for name, key in counts),
            ]
        )


def _line(values: list[object]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(map(_cell, values))
    return line.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return int(value)
    if value is None or isinstance(value, int | float):
        return value
    return write_label(_CONTROLS.sub(" ", str(value)))
