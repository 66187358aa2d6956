"""Pack and unpack tar archives that go into a sandbox or come out of one, without following any link."""

import copy
import errno
import gzip
import io
import os
import shutil
import stat
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Literal, cast
from urllib.parse import quote, unquote_to_bytes

from shaketable.core.errors import SandboxError
from shaketable.core.sandbox import DELETED
from shaketable.sandbox.file_times import mtime_ns, set_mtime_ns

SPARSE = "GNU.sparse."  # the prefix of the headers that describe a sparse file
XATTR = "SCHILY.xattr."  # the prefix of the headers that hold extended attributes
OPAQUE = "user.overlay.opaque"  # an overlay sets this on a folder that hides what lower layers have there

_MOST_SPARSE_BYTES = 8**11 - 1  # with more data in a sparse file, `tarfile` loses its place in the archive
_CHUNK = 1 << 20
_TYPES = {
    stat.S_IFDIR: tarfile.DIRTYPE,
    stat.S_IFREG: tarfile.REGTYPE,
    stat.S_IFLNK: tarfile.SYMTYPE,
    stat.S_IFIFO: tarfile.FIFOTYPE,
    stat.S_IFCHR: tarfile.CHRTYPE,
}


class DamagedArchive(SandboxError):
    """An archive is corrupt or cut short, or has a member that would land outside its folders."""


class Packer:
    """Adds files of the host to an open archive, keeping exact times and the holes of sparse files."""

    def __init__(self, archive: tarfile.TarFile) -> None:
        self._archive = archive
        self._first_names: dict[tuple[int, int], str] = {}

    def add(
        self, path: str, name: str, status: os.stat_result, *, from_sandbox: bool, mode: int | None = None
    ) -> None:
        """Add the file, folder or link at `path` under `name`. `mode` overrides its permissions.

        `from_sandbox` also keeps the owner, hard links and extended attributes, which matter only for files
        that were written inside a sandbox.
        """
        kind = _TYPES.get(stat.S_IFMT(status.st_mode))
        if kind is None:
            return  # sockets are left out, since one is useless without its process
        member = tarfile.TarInfo(name)
        member.type = kind
        member.mode = stat.S_IMODE(status.st_mode) if mode is None else mode
        if from_sandbox and os.geteuid() == 0:
            member.uid, member.gid = status.st_uid, status.st_gid
        if from_sandbox and (member.isreg() or member.isdir()):
            member.pax_headers = dict(_xattr_headers(path))
        set_mtime_ns(member, status.st_mtime_ns)
        if member.issym():
            member.linkname = os.readlink(path)
        elif member.isreg() and from_sandbox and status.st_nlink > 1:
            first_name = self._first_names.setdefault((status.st_dev, status.st_ino), name)
            if first_name != name:
                member.type, member.linkname = tarfile.LNKTYPE, first_name
        if not member.isreg():
            self._archive.addfile(member)
            return
        member.size = status.st_size
        with open(path, "rb", buffering=0) as content:
            # A sandbox's files must take no more room when they are restored, so even a small hole is kept.
            if _has_holes(status, 1 if from_sandbox else _CHUNK) and _fits_as_sparse(status):
                add_sparse(self._archive, member, content, list(_extents(content.fileno())))
            else:
                self._archive.addfile(member, content)


class Unpacker:
    """Unpacks untrusted archives, one on top of another, without writing through any link.

    `locate` gives the host path for a member's name. `folders` are the names of folders that exist already.
    Call `finish` after the last archive.
    """

    def __init__(self, locate: Callable[[str], str], folders: Iterable[str] = ()) -> None:
        self._locate = locate
        self._folders: dict[str, tarfile.TarInfo | None] = dict.fromkeys(("", *folders))
        self._files: set[str] = set()

    def unpack(self, archive: Path, wanted: Callable[[str], bool] = lambda _: True) -> list[tarfile.TarInfo]:
        """Unpack the members whose names are `wanted`, and return them."""
        members = []
        with read_archive(archive) as source:
            for member in source:
                if wanted(member.name):
                    kept = member if wanted(member.linkname) else resolve_hard_link(source, member)
                    self._add(source, kept)
                    members.append(member)
        return members

    def finish(self) -> None:
        """Set the folders' attributes. This comes last, since a read-only folder would refuse its files."""
        for name, member in reversed(self._folders.items()):
            if member:
                _set_attributes(self._locate(name), member)

    def _add(self, source: tarfile.TarFile, member: tarfile.TarInfo) -> None:
        name = member.name
        parent, _, last = name.rpartition("/")
        if parent not in self._folders or last in ("", ".", "..") or name.startswith("/"):
            raise tarfile.TarError(f"{name!r} is outside the archive's own folders")
        path = self._locate(name)
        deleted = DELETED in member.pax_headers
        if deleted or not (member.isdir() and name in self._folders):
            self._remove(name, path)
        if deleted:
            return
        if member.isdir():
            if name not in self._folders:
                os.mkdir(path, 0o700)
            self._folders[name] = member
            return
        if member.issym():
            os.symlink(member.linkname, path)
        elif member.islnk():
            if member.linkname not in self._files:
                raise tarfile.TarError(f"{name!r} is a hard link to no file of the archive")
            os.link(self._locate(member.linkname), path)
            self._files.add(name)
            return
        elif member.isreg() and (content := source.extractfile(member)):
            with open(path, "xb") as file:
                if member.sparse is None:
                    shutil.copyfileobj(content, file)
                else:
                    _write_sparse(member, content, file)
            self._files.add(name)
        else:
            # Device 0, 0 is an overlay's whiteout. No other device is ever made.
            os.mknod(path, stat.S_IFIFO if member.isfifo() else stat.S_IFCHR)
        _set_attributes(path, member)

    def _remove(self, name: str, path: str) -> None:
        if name in self._folders:
            shutil.rmtree(path)
            below = f"{name}/"
            self._folders = {n: m for n, m in self._folders.items() if not f"{n}/".startswith(below)}
            self._files = {file for file in self._files if not file.startswith(below)}
        elif os.path.lexists(path):
            os.unlink(path)
            self._files.discard(name)


def pack_files(files: Iterable[tuple[Path, str]], archive: Path, modes: dict[str, int] | None = None) -> Path:
    """Write an archive of host files, each given with its name there.

    A folder must be listed before its contents. `modes` overrides permissions, by name.
    """
    with tarfile.open(archive, "w") as target:
        packer = Packer(target)
        for path, name in files:
            packer.add(str(path), name, path.lstat(), from_sandbox=False, mode=(modes or {}).get(name))
    return archive


def add_to_archive(archive: Path, contents: Mapping[str, bytes], mode: Literal["a", "w"] = "a") -> Path:
    """Add files with these names and contents to an archive, or with the mode "w" to a new one."""
    with tarfile.open(archive, mode) as target:
        for name, content in contents.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            target.addfile(member, io.BytesIO(content))
    return archive


def pack_scripts(folder: Path, archive: Path, entry_point: str, beneath: Path | None = None) -> Path:
    """Write an archive of a folder of scripts, in which `entry_point` is executable.

    The folder `beneath` supplies any files that `folder` lacks.
    """
    tops = [top for top in (beneath, folder) if top]
    paths = {path.relative_to(top).as_posix(): path for top in tops for path in top.rglob("*")}
    return pack_files(((paths[name], name) for name in sorted(paths)), archive, {entry_point: 0o755})


@contextmanager
def read_archive(archive: Path) -> Iterator[tarfile.TarFile]:
    """Open an archive for reading. Damage that is found now, or while it is read, raises `DamagedArchive`."""
    try:
        with open(archive, "rb") as file:
            # gzip verifies its checksum at the very end of the file, which `tarfile` never reads.
            if is_compressed := file.peek(2).startswith(b"\x1f\x8b"):
                gzip.GzipFile(fileobj=file).seek(0, os.SEEK_END)
        with tarfile.open(archive, "r:gz" if is_compressed else "r:") as source:
            yield source
    except (tarfile.TarError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise DamagedArchive(f"{archive} is damaged: {error}") from None


@contextmanager
def write_snapshot(archive: Path) -> Iterator[tarfile.TarFile]:
    """Open a compressed archive for writing, and make sure that it is on the disk at the end."""
    with open(archive, "wb") as file:
        with tarfile.open(fileobj=file, mode="w:gz", compresslevel=1) as target:
            yield target
        file.flush()
        os.fsync(file.fileno())


def tombstone(name: str) -> tarfile.TarInfo:
    """The member by which a snapshot says that this name must be removed when it is restored."""
    marker = tarfile.TarInfo(name)
    marker.pax_headers = {DELETED: "1"}
    return marker


def is_restored(only: Sequence[str], name: str) -> bool:
    """Whether a snapshot's member is restored when `only` these paths are asked for.

    It is if it lies at, under or above one of them. If no paths are given, every member is.
    """
    own, paths = f"/{name}/", (f"{path.rstrip('/')}/" for path in only)
    return not only or any(own.startswith(path) or path.startswith(own) for path in paths)


def resolve_hard_link(source: tarfile.TarFile, member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Turn a hard link into a copy of the member that it links to, for when that one is left out.

    Any other kind of member is returned as it is.
    """
    if not member.islnk():
        return member
    try:
        resolved = copy.copy(source.getmember(member.linkname))
    except KeyError:
        raise tarfile.TarError(f"{member.name!r} is a hard link to no file of the archive") from None
    resolved.name = member.name
    return resolved


def is_too_large(status: os.stat_result) -> bool:
    """Whether a file is sparse and holds more data than an archive can take for such a file."""
    return _has_holes(status, _CHUNK) and not _fits_as_sparse(status)


def _has_holes(status: os.stat_result, least_bytes: int) -> bool:
    return stat.S_ISREG(status.st_mode) and status.st_size - status.st_blocks * 512 >= least_bytes


def _fits_as_sparse(status: os.stat_result) -> bool:
    return status.st_blocks * 512 <= _MOST_SPARSE_BYTES


def add_sparse(
    archive: tarfile.TarFile, member: tarfile.TarInfo, content: IO[bytes], extents: list[tuple[int, int]]
) -> None:
    """Add a sparse file without its holes. `extents` are the start and size of each stretch of its data."""
    extents = [*((start, size) for start, size in extents if size), (member.size, 0)]
    member.pax_headers = {
        **member.pax_headers,
        f"{SPARSE}size": str(member.size),
        f"{SPARSE}numblocks": str(len(extents)),
        f"{SPARSE}map": ",".join(f"{start},{size}" for start, size in extents),
    }
    with tempfile.SpooledTemporaryFile(_CHUNK) as data:
        for start, size in _in_chunks(extents):
            content.seek(start)
            data.write(content.read(size))
        member.size = data.tell()
        data.seek(0)
        archive.addfile(member, data)


def _write_sparse(member: tarfile.TarInfo, content: IO[bytes], file: IO[bytes]) -> None:
    for start, size in _in_chunks(cast("list[tuple[int, int]]", member.sparse)):
        content.seek(start)
        file.seek(start)
        file.write(content.read(size))
    file.truncate(member.size)


def _extents(file: int) -> Iterator[tuple[int, int]]:
    """The start and size of each stretch of data in a sparse file."""
    end = 0
    try:
        while True:
            start = os.lseek(file, end, os.SEEK_DATA)
            end = os.lseek(file, start, os.SEEK_HOLE)
            if not 0 <= start < end:  # the offset overflows in the last page of the largest possible file
                return
            yield start, end - start
    except OSError as error:
        if error.errno != errno.ENXIO:  # no more data
            raise


def _in_chunks(extents: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    for start, size in extents:
        for offset in range(0, size, _CHUNK):
            yield start + offset, min(_CHUNK, size - offset)


def _xattr_headers(path: str) -> Iterator[tuple[str, str]]:
    for key in os.listxattr(path):
        # The overlay's other attributes are left out, because they describe a mount that is gone.
        if key == OPAQUE or (key.startswith("user.") and not key.startswith("user.overlay.")):
            yield XATTR + quote(os.fsencode(key)), os.getxattr(path, key).decode(errors="surrogateescape")


def _set_attributes(path: str, member: tarfile.TarInfo) -> None:
    if os.geteuid() == 0:
        os.lchown(path, member.uid, member.gid)
    if not member.issym():
        for key, value in member.pax_headers.items():
            if key.startswith(f"{XATTR}user."):
                name = unquote_to_bytes(key.removeprefix(XATTR))
                os.setxattr(path, name, value.encode(errors="surrogateescape"))
        os.chmod(path, member.mode)
    written = mtime_ns(member)
    os.utime(path, ns=(written, written), follow_symlinks=False)
