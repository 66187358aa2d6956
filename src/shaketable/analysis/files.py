"""The two files of a run folder that are derived from its record."""

from shaketable.analysis.results import Summary, TrialRow
from shaketable.record.layout import RunFolder
from shaketable.support.derived import write_derived


def write_results(folder: RunFolder, rows: list[TrialRow], summary: Summary) -> None:
    write_derived(folder.path / "trials.jsonl", (row.model_dump_json() + "\n" for row in rows))
    write_derived(folder.path / "summary.json", [summary.model_dump_json(indent=2), "\n"])
