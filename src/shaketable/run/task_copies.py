"""Copies of a task's files: for a cluster's workers, and those that a run keeps so that it can be replayed.

A copy holds the task's answers. A run's copies are in its record, which no sandbox, report or export is
given, and are unpacked only in the cache.
"""

import gzip
import hashlib
import tarfile
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from shaketable.core.errors import ShaketableError
from shaketable.core.events import TaskSource
from shaketable.core.files import write_atomically
from shaketable.formats.imported import list_few
from shaketable.record.layout import RunFolder
from shaketable.sandbox.archive import Packer, Unpacker
from shaketable.sandbox.cache import hold
from shaketable.tasks.files import walk
from shaketable.tasks.private_files import PARTS, WhyPrivate, private_files, stale_sources, unused_in_context
from shaketable.tasks.task import Task

MAX_TASK_MIB, MAX_RUN_MIB = 64, 512  # what a run keeps, before compression
_HEADER_BYTES = 2048  # about what an archive adds for each file


def pack_task(task: Task, archive: Path) -> None:
    """Pack the parts of a task that a trial needs into a tar archive."""
    with tarfile.open(archive, "w") as target:
        packer = Packer(target)
        for name, path in sorted(_paths_of(task).items()):
            packer.add(str(path), name.as_posix(), path.lstat(), from_sandbox=False)


def _paths_of(task: Task) -> dict[Path, Path]:
    """Return the host path of each file and folder of a task, by its name in a copy.

    Only the parts that a trial uses are copied, less any private files that it can't use. A part that is
    itself a symbolic link is followed, as it is when a task is loaded. Links inside a part stay links.
    """
    folder, paths = task.folder, dict[Path, Path]()
    for part in PARTS:
        if (top := (folder / part).resolve()).exists():
            paths[Path(part)] = top
            paths |= {part / path.relative_to(top): path for path in (walk(top) if top.is_dir() else ())}
    for unused in unused_in_context(task):
        paths.pop(Path("environment", unused), None)
    for old in stale_sources(folder):
        for name in (old, *old.parents[:-1]):
            paths.setdefault(name, (folder / name).resolve())
    return paths


def private_files_in_use(task: Task) -> list[str]:
    """Name the private files that a working copy of the task would hold. A link has no content to hide."""
    return [file.name for file in private_files(task) if file.is_used and file.kind is not WhyPrivate.LINK]


def notices_of_no_copy(tasks: Mapping[str, Task], sources: Mapping[str, TaskSource]) -> Iterator[str]:
    """Yield a notice for each reason why a run keeps no copy of some of its tasks."""
    by_hash = {tasks[name].folder_hash: tasks[name] for name, source in sources.items() if not source.kept}
    private = {content: private_files_in_use(task) for content, task in by_hash.items()}
    names: dict[str, list[str]] = defaultdict(list)
    for name, task in tasks.items():
        if files := private.get(task.folder_hash):
            names[f"The copy would hold {list_few(files)}, and a run folder may be shared."].append(name)
        elif task.folder_hash in private:
            names[f"It keeps up to {MAX_TASK_MIB} MiB of a task, and {MAX_RUN_MIB} MiB in all."].append(name)
    for why, own in names.items():
        yield f"The run keeps no copy of {list_few(own)}, so a replay will need the original. {why}"


def keep_tasks(tasks: Mapping[str, Task], folder: RunFolder) -> dict[str, TaskSource]:
    """Copy the tasks into a run's record, and return where each is to be found again.

    A template and its file of cases are kept once. Where the limits leave no room, the largest tasks go
    without a copy, and their `kept` is None. So does a task that uses a private file, such as `.env`.
    """
    by_hash = {task.folder_hash: task for task in tasks.values()}
    sizes = {content: _size_of(task) for content, task in by_hash.items() if not private_files_in_use(task)}
    archives, room = {}, MAX_RUN_MIB << 20
    for content in sorted(sizes, key=sizes.__getitem__):
        if sizes[content] <= min(room, MAX_TASK_MIB << 20):
            room -= sizes[content]
            archives[content] = _keep_folder(by_hash[content], folder)

    @cache
    def keep_cases(file: Path) -> str:
        content = file.read_bytes()
        name = hashlib.sha256(content).hexdigest() + file.suffix.lower()
        write_atomically(folder.tasks / name, content)
        return name

    return {
        name: TaskSource(
            folder=_path_text(task.folder),
            setup_hash=task.setup_hash,
            cases=_path_text(task.case.file) if task.case else None,
            case=task.case.id if task.case else None,
            kept=archives.get(task.folder_hash),
            kept_cases=keep_cases(task.case.file) if task.case and task.folder_hash in archives else None,
        )
        for name, task in tasks.items()
    }


def _size_of(task: Task) -> int:
    return sum(_HEADER_BYTES + path.lstat().st_size for path in _paths_of(task).values())


def _keep_folder(task: Task, folder: RunFolder) -> str:
    """Write a task's archive into the record, unless an earlier start did, and return its file's name."""
    kept = folder.tasks / f"{task.folder_hash}.tar.gz"
    if not kept.exists():
        with tempfile.TemporaryDirectory(dir=folder.record) as scratch:
            pack_task(task, archive := Path(scratch, "task.tar"))
            write_atomically(kept, gzip.compress(archive.read_bytes(), compresslevel=3))
    return kept.name


def _path_text(path: Path) -> str:
    """Return an absolute path, with any bytes that aren't UTF-8 replaced so that JSON can hold it."""
    return str(path.absolute()).encode(errors="replace").decode()


def unpack_kept_task(archive: Path) -> Path:
    """Unpack a run's copy of a task in the cache, unless it is there already, and return its folder.

    The record may be a stranger's, so the archive is held to the limit on size, and to its own folder.
    """
    most = 2 * MAX_TASK_MIB << 20  # long names take more room than `_size_of` allows for
    try:
        with gzip.open(archive) as file:
            content = file.read(most + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise ShaketableError(
            f"{archive}: can't be read: {error}. Name the tasks with --experiment."
        ) from None
    entry = hold(f"kept-{hashlib.sha256(content).hexdigest()[:24]}")
    if entry.is_dir():
        return entry
    entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=entry.parent) as scratch:
        plain, files = Path(scratch, "task.tar"), Path(scratch, "files")
        plain.write_bytes(content)
        files.mkdir()
        unpacker = Unpacker(lambda name: str(files / name))
        try:
            if len(content) > most:
                raise ShaketableError(f"it is over the limit of {MAX_TASK_MIB} MiB")
            if problem := next(_problems(unpacker.unpack(plain), files, most), None):
                raise ShaketableError(problem)
        except (ShaketableError, OSError, RuntimeError) as error:
            reason = str(error).removeprefix(f"{plain} ").replace("is damaged", "it is damaged", 1)
            raise ShaketableError(f"{archive}: can't be used: {reason:.300}.") from None
        unpacker.finish()
        with suppress(OSError):  # another process may have unpacked it meanwhile
            files.rename(entry)
    return entry


def _problems(members: list[tarfile.TarInfo], folder: Path, most_bytes: int) -> Iterator[str]:
    """Yield the reasons not to load an unpacked task."""
    if sum(member.size for member in members) > most_bytes:  # a sparse file is small in its archive
        yield f"it is over the limit of {MAX_TASK_MIB} MiB"
    for member in members:
        if not (member.isreg() or member.isdir() or member.issym()):
            yield f"{member.name!r} is not a file, a folder or a link"
        elif not (folder / member.name).resolve().is_relative_to(folder.resolve()):
            yield f"the link {member.name!r} leads out of the task"
