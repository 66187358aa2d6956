"""What an attempt left behind: the files that it changed, the writes that ran, and its services' records."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

from shaketable.analysis.results import TrialRow
from shaketable.core.errors import ShaketableError
from shaketable.faults.tools import json_object
from shaketable.record.reading import Record
from shaketable.record.snapshots import ChangedFile, changed_files
from shaketable.report.faulted_calls import show_real_file
from shaketable.report.transcript import Timeline

MOST_ROWS = 500
_MOST_COLUMNS = 12
_MOST_FILES = 200
_MOST_CHARACTERS = 200_000
_MOST_BYTES_READ = 256 << 20
# The usual lines of /etc/hosts, followed by those that name a task's services.
_OUR_HOSTS = re.compile(r"127\.0\.0\.1 localhost \S+\n::1 localhost\n(?:127\.0\.1\.\d+ \S+\n)+")
_CAUSES = {"duplicate": "second run", "late": "late write"}


@dataclass
class FileChanges:
    """The files that an attempt changed, with notes on any that can't be shown."""

    files: list[ChangedFile] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class WriteRow:
    """One run of a declared write."""

    step: int
    tool: str
    arguments: str
    remarks: list[str]


@dataclass(frozen=True)
class RecordTable:
    """A list of records in a service's file, as a table."""

    name: str
    columns: list[str]
    rows: list[list[str]]
    length: int  # of the whole list, which may have more than `rows`


@dataclass(frozen=True)
class ServiceFile:
    """A file that a task's service kept, such as a ledger of effects."""

    path: str
    text: str
    listings: list[RecordTable]


def changes_of(record: Record, row: TrialRow, timeline: Timeline) -> FileChanges | None:
    """List the agent's changes in an attempt's last snapshot. A question task has none, and gives None."""
    if not timeline.frozen:
        return None
    last, changes = timeline.frozen[-1], FileChanges()
    if last.left_out:
        names = f"{', '.join(last.left_out[:20]):.2000}"
        changes.notes.append(f"These were too deep or too large to save in the snapshot: {names}")
    room, read = _MOST_CHARACTERS, 0
    try:
        found = changed_files(record.folder.snapshot(row.trial, row.attempt, last.episode))
        own = (file for file in found if not _is_ours(file, timeline))
        for file in islice(own, _MOST_FILES + 1):
            if len(changes.files) == _MOST_FILES or read > _MOST_BYTES_READ:
                changes.notes.append("More files were changed than are listed. The record has them all.")
                break
            size, read = len(file.text or ""), read + file.size
            changes.files.append(file if size <= room else replace(file, text=None))
            room -= size * (size <= room)
    except ShaketableError:
        changes.notes.append("The snapshot is absent or damaged.")
    if "stale_file" in row.scheduled_by_kind and not timeline.swapped:
        _leave_out_unnamed_swaps(changes, timeline)
    changes.files.sort(key=lambda file: file.path)
    return changes


def writes_of(timeline: Timeline) -> list[WriteRow]:
    """List every run of a declared write, in the order in which they ran."""
    writes = []
    for call in timeline.calls:
        for ran, step in call.writes:
            remarks = {
                "returned an error": ran.failed,
                _CAUSES.get(ran.cause, ""): ran.cause in _CAUSES,
                "only a part of what was asked": ran.arguments is not None,
                "repeated write": ran.repeats,
                "carries a wrong value": ran.wrong_value_from and not ran.failed,
            }
            said = [remark for remark, applies in remarks.items() if applies]
            writes.append(
                (ran.at, WriteRow(step.number, step.title, ran.arguments or call.called.input, said))
            )
    return [write for _, write in sorted(writes, key=lambda pair: pair[0])]


def service_files_of(timeline: Timeline) -> list[ServiceFile]:
    """Return the files that the task's services gave the verifier at the end of the last episode."""
    files = timeline.frozen[-1].service_files if timeline.frozen else {}
    return [ServiceFile(path, text, list(_listings(text))) for path, text in files.items()]


def _is_ours(file: ChangedFile, timeline: Timeline) -> bool:
    """Say whether a file is in the snapshot only because Shaketable wrote to it."""
    if file.path == "/etc/hosts":
        return bool(_OUR_HOSTS.fullmatch(file.text or ""))
    # A swap keeps a file's modification time, which an edit would have changed.
    return file.path in timeline.swapped and _is_older(file, timeline)


def _is_older(file: ChangedFile, timeline: Timeline) -> bool:
    return file.kind == "file" and file.modified < timeline.began


def _leave_out_unnamed_swaps(changes: FileChanges, timeline: Timeline) -> None:
    """Find the swapped files of an attempt whose record, from release 1, doesn't name them.

    They are dated before the attempt. But so is a file that the agent moved, so any doubt goes in a note.
    """
    older = [file for file in changes.files if _is_older(file, timeline)]
    readers = [call.step for call in timeline.calls if call.delivered and call.delivered.changed == "read"]
    changes.files = [file for file in changes.files if not _is_older(file, timeline)]
    if readers and len(older) == 1:
        for step in readers if older[0].text is not None else ():
            show_real_file(step, older[0].path, older[0].text or "")
    elif older:
        changes.notes.append(
            "These files are dated before the trial, so either stale_file swapped them or the agent moved or"
            f" copied them: {', '.join(file.path for file in older):.2000}"
        )


def _listings(text: str) -> Iterator[RecordTable]:
    """Make a table of each list of records in a JSON object."""
    for name, items in islice(json_object(text).items(), _MOST_COLUMNS):
        if items and isinstance(items, list) and all(isinstance(item, dict) for item in items):
            columns = list(dict.fromkeys(key for item in items[:MOST_ROWS] for key in item))
            if len(columns) <= _MOST_COLUMNS:
                rows = [[_cell(item.get(key, "")) for key in columns] for item in items[:MOST_ROWS]]
                yield RecordTable(name, columns, rows, len(items))


def _cell(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
