"""Resolve a path inside a sandbox, and inspect what is there now. Whatever is there is untrusted."""

import fcntl
import hashlib
import os
import stat
from weakref import WeakValueDictionary

from . import kernel
from .overwrites import OVERWRITES

UNKNOWN = "?"
_LARGEST_HASHED = 16 << 20
_MOST_HOPS = 40
_MOST_REMEMBERED = 100_000
_hashes: dict[tuple[int, ...], str] = {}


class _Folder:
    """An open folder, which is closed once nothing refers to it."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.path = os.readlink(b"/proc/self/fd/%d" % fd)

    def __del__(self) -> None:
        os.close(self.fd)


_open_folders: WeakValueDictionary[tuple[int, int, bytes], _Folder] = WeakValueDictionary()


def _open_folder(thread: int, path: bytes) -> _Folder:
    """Open a folder as a thread sees it. However many files are being written there, it is open only once."""
    folder = _Folder(kernel.open_folder(thread, path))
    status = os.fstat(folder.fd)
    return _open_folders.setdefault((status.st_dev, status.st_ino, folder.path), folder)


class Location:
    """A path as a sandbox's thread resolves it, which need not exist. `follow` resolves a final link too.

    It holds the parent folder open, so it can still be inspected once the sandbox has ended.
    """

    def __init__(self, thread: int, path: bytes, *, follow: bool) -> None:
        self._folder: _Folder | None = None
        self.path = self._name = os.path.normpath(path)
        for _ in range(_MOST_HOPS):
            parent, _, name = path.rstrip(b"/").rpartition(b"/")
            if name in (b"", b".", b".."):
                parent, name = path, b"."
            try:
                folder = _open_folder(thread, parent or b"/")
            except (FileNotFoundError, NotADirectoryError):
                return
            self.path, self._name = os.path.normpath(os.path.join(folder.path, name)), name
            if not (follow and (target := _link_target(folder, name))):
                self._folder = folder
                return
            path = os.path.join(folder.path, target)

    @property
    def has_folder(self) -> bool:
        return self._folder is not None

    def exists(self) -> bool:
        if not self._folder:
            return False
        return os.access(self._name, os.F_OK, dir_fd=self._folder.fd, follow_symlinks=False)

    def content(self, *, just_changed: bool = False) -> str | None:
        """Describe what is there: the start of a file's SHA-256, or a word for another kind of entry.

        The result is None if there is nothing, and `UNKNOWN` if it can't be read or is too large.
        """
        if not self._folder:
            return None
        try:
            handle = os.open(self._name, os.O_PATH | os.O_NOFOLLOW, dir_fd=self._folder.fd)
        except FileNotFoundError:
            return None
        except OSError:
            return UNKNOWN
        try:
            return _content(handle, just_changed)
        except OSError:
            return UNKNOWN
        finally:
            os.close(handle)

    def may_have_a_writer(self) -> bool:
        """Whether some process may have the file open for writing.

        The test is to take a read lease, which the kernel grants only if none has.
        """
        if not (self._folder and self.exists()):
            return False
        try:
            handle = os.open(self._name, os.O_PATH | os.O_NOFOLLOW, dir_fd=self._folder.fd)
            try:
                if stat.S_ISREG(os.fstat(handle).st_mode):
                    _take_a_lease(handle)
            finally:
                os.close(handle)
        except OSError:
            return True
        return False


def session_of(thread: int, process: int) -> int | None:
    """The session of a process in a thread's sandbox, by that sandbox's ids, or None if there is none."""
    try:
        status = kernel.read_start(f"/proc/{thread}/root/proc/{process}/stat", 512)
        return int(status.rpartition(b")")[2].split()[3])
    except (OSError, IndexError):
        return None


def _link_target(folder: _Folder, name: bytes) -> bytes | None:
    try:
        return os.readlink(name, dir_fd=folder.fd)
    except OSError:
        return None


def _content(handle: int, just_changed: bool) -> str:
    status = os.fstat(handle)
    if stat.S_ISDIR(status.st_mode):
        return "folder"
    if stat.S_ISLNK(status.st_mode):
        return "link:" + _hash(os.readlink(b"", dir_fd=handle))
    if not stat.S_ISREG(status.st_mode):
        return "special"
    if status.st_size > _LARGEST_HASHED:
        return UNKNOWN
    # Times are coarse, so a change can leave the stamp as it was.
    stamp = status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns
    if just_changed or stamp not in _hashes:
        if len(_hashes) > _MOST_REMEMBERED:
            _hashes.clear()
        _hashes[stamp] = _hash(data := kernel.read_start(f"/proc/self/fd/{handle}", status.st_size))
        if just_changed:
            OVERWRITES.remember(_hashes[stamp], data)
    return _hashes[stamp]


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _take_a_lease(handle: int) -> None:
    """Take a read lease on a file and give it up again, or raise OSError."""
    fd = kernel.open_to_read(f"/proc/self/fd/{handle}")
    try:
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    finally:
        os.close(fd)
