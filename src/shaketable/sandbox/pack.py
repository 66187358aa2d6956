"""Pack files into an archive without following any link."""

import os
import stat
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from shaketable.sandbox.unpack import XATTR

_TYPES = {
    stat.S_IFDIR: tarfile.DIRTYPE,
    stat.S_IFREG: tarfile.REGTYPE,
    stat.S_IFLNK: tarfile.SYMTYPE,
    stat.S_IFIFO: tarfile.FIFOTYPE,
    stat.S_IFCHR: tarfile.CHRTYPE,
}


class Packer:
    def __init__(self, archive: tarfile.TarFile) -> None:
        self._archive = archive
        self._first_names: dict[tuple[int, int], str] = {}

    def add(self, path: str, name: str, status: os.stat_result, *, as_written: bool) -> None:
        """`as_written` keeps the owner and extended attributes, which count only inside a sandbox."""
        kind = _TYPES.get(stat.S_IFMT(status.st_mode))
        if kind is None:
            return  # a socket is nothing without its process
        member = tarfile.TarInfo(name)
        member.type, member.mode, member.mtime = kind, stat.S_IMODE(status.st_mode), status.st_mtime
        if as_written and os.geteuid() == 0:
            member.uid, member.gid = status.st_uid, status.st_gid
        if as_written and (member.isreg() or member.isdir()):
            member.pax_headers = dict(_attributes(path))
        if member.issym():
            member.linkname = os.readlink(path)
        if not member.isreg():
            self._archive.addfile(member)
            return
        inode = status.st_dev, status.st_ino
        if as_written and status.st_nlink > 1 and self._first_names.setdefault(inode, name) != name:
            member.type, member.linkname = tarfile.LNKTYPE, self._first_names[inode]
            self._archive.addfile(member)
            return
        member.size = status.st_size
        with open(path, "rb") as content:
            self._archive.addfile(member, content)


def _attributes(path: str) -> Iterator[tuple[str, str]]:
    for key in os.listxattr(path):
        # The overlay's other notes describe a mount that is gone.
        if key == "user.overlay.opaque" or (key.startswith("user.") and not key.startswith("user.overlay.")):
            yield XATTR + key, os.getxattr(path, key).decode(errors="surrogateescape")


def pack_files(files: Iterable[tuple[Path, str]], archive: Path, modes: dict[str, int] | None = None) -> Path:
    """Each host file goes under the name beside it, after its folder. `modes` overrides by name."""
    with tarfile.open(archive, "w") as target:
        packer = Packer(target)
        for path, name in files:
            status = path.lstat()
            if modes and name in modes:
                status = _with_mode(status, modes[name])
            packer.add(str(path), name, status, as_written=False)
    return archive


def pack_scripts(folder: Path, archive: Path, entry_point: str) -> Path:
    files = ((path, path.relative_to(folder).as_posix()) for path in sorted(folder.rglob("*")))
    return pack_files(files, archive, {entry_point: 0o755})


def _with_mode(status: os.stat_result, mode: int) -> os.stat_result:
    return os.stat_result((stat.S_IFMT(status.st_mode) | mode, *status[1:]))
