"""Tell what each path holds, and read it."""

from collections.abc import Callable, Sequence
from pathlib import Path

from shaketable.analysis.dataset import Dataset
from shaketable.core.errors import ShaketableError
from shaketable.record.layout import RunFolder
from shaketable.record.reading import read_record
from shaketable.sources import harbor, inspect_log
from shaketable.sources.combining import combine
from shaketable.sources.options import ReadOptions
from shaketable.sources.runs import from_record, rescored
from shaketable.sources.table import read_table
from shaketable.support.spelling import nearest

Reader = Callable[[Path, ReadOptions], Dataset]


def open_sources(paths: Sequence[Path], options: ReadOptions) -> Dataset:
    if not paths:
        raise ShaketableError("Name at least one run folder, Harbor job, Inspect log or CSV file.")
    found = [one for path in paths for one in _sources_at(path)]
    seen = set()
    for path, _ in found:
        if path.resolve() in seen:
            raise ShaketableError(f"{path}: is named twice.")
        seen.add(path.resolve())
    columns = options.task_column or options.repeat_column or options.condition_columns
    if columns and all(reader is not read_table for _, reader in found):
        raise ShaketableError("Columns can be named only for a CSV file, and none of these is one.")
    return combine([reader(path, options) for path, reader in found], options.baseline)


def _read_run(path: Path, options: ReadOptions) -> Dataset:
    return rescored(from_record(read_record(path)), options)


def _sources_at(path: Path) -> list[tuple[Path, Reader]]:
    if path.is_dir():
        if reader := _folder_reader(path):
            return [(path, reader)]
        inner = [(entry, _reader_inside(entry)) for entry in sorted(path.iterdir())]
        if found := [(entry, reader) for entry, reader in inner if reader]:
            return found
    elif path.exists() and path.suffix.lower() == ".toml":
        raise ShaketableError(f"{path}: holds no results. Name the folder of a run, such as runs/NAME.")
    elif path.exists():
        return [(path, inspect_log.read_log if path.suffix.lower() in inspect_log.SUFFIXES else read_table)]
    beside = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
    hint = "" if path.exists() else f" Nothing is there. {nearest(path.name, beside)}".rstrip()
    raise ShaketableError(f"{path}: is not a run folder, a Harbor job, an Inspect log or a CSV file.{hint}")


def _folder_reader(folder: Path) -> Reader | None:
    if RunFolder(folder).log.exists():
        return _read_run
    return harbor.read_job if harbor.is_job(folder) else None


def _reader_inside(entry: Path) -> Reader | None:
    if entry.is_dir():
        return _folder_reader(entry)
    return inspect_log.read_log if inspect_log.is_log(entry) else None
