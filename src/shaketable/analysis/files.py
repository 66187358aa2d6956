"""The files of a run folder that are derived from its record."""

import json
from collections.abc import Sequence

from pydantic import TypeAdapter

from shaketable.analysis.results import Summary, TrialRow
from shaketable.core.findings import Findings
from shaketable.record.layout import RunFolder
from shaketable.support.derived import write_derived

_ROW = TypeAdapter(TrialRow)


def write_results(folder: RunFolder, rows: list[TrialRow], summary: Summary) -> None:
    write_derived(folder.path / "trials.jsonl", (_ROW.dump_json(row).decode() + "\n" for row in rows))
    write_derived(folder.path / "summary.json", [summary.model_dump_json(indent=2), "\n"])


def write_findings(folder: RunFolder, findings: Sequence[Findings]) -> None:
    for found in findings:
        content = {"version": found.version, "study": found.study, "headline": found.headline} | found.data
        text = json.dumps(content, indent=2, allow_nan=False)
        write_derived(folder.path / "findings" / f"{found.study}.json", [text, "\n"])
