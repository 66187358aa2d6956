"""The files that an attempt left changed, in an amount that a page can hold."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from shaketable.analysis.results import TrialRow
from shaketable.core.errors import ShaketableError
from shaketable.core.events import WorkFrozen
from shaketable.record.reading import Record
from shaketable.record.snapshots import ChangedFile, changed_files

MOST_FILES = 200
_MOST_CHARACTERS = 200_000
_MOST_BYTES_READ = 256 << 20


@dataclass
class Changes:
    files: list[ChangedFile] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def changes_of(record: Record, row: TrialRow, frozen: Sequence[WorkFrozen]) -> Changes | None:
    """None for an attempt that has no snapshot, such as one at questions."""
    if not frozen:
        return None
    last, changes = frozen[-1], Changes()
    if last.left_out:
        changes.notes.append(f"Too deep or too large for the snapshot: {', '.join(last.left_out[:20]):.2000}")
    room, read = _MOST_CHARACTERS, 0
    try:
        found = changed_files(record.folder.snapshot(row.trial, row.attempt, last.episode))
        for file in islice(found, MOST_FILES + 1):
            if len(changes.files) == MOST_FILES or read > _MOST_BYTES_READ:
                changes.notes.append("There are more files, which are in the record's snapshot.")
                break
            size, read = len(file.text or ""), read + file.size
            changes.files.append(file if size <= room else replace(file, text=None))
            room -= size * (size <= room)
    except ShaketableError:
        changes.notes.append("The snapshot is absent or damaged.")
    changes.files.sort(key=lambda file: file.path)
    return changes
