"""A file of a running sandbox, held by the host."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from shaketable.core.sandbox import FileTimes


class FileHandle:
    """It follows the file through a rename. `fd` is an O_PATH descriptor of a plain file."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._path = f"/proc/self/fd/{fd}"

    async def times(self) -> FileTimes:
        status = os.fstat(self._fd)
        return FileTimes(status.st_ino, status.st_atime_ns, status.st_mtime_ns)

    async def read(self, limit: int) -> bytes:
        with self._opened() as file:
            return file.read(limit)

    async def write(self, content: bytes, times: FileTimes) -> None:
        with self._opened() as file:
            file.write(content)
            file.truncate()
        os.utime(self._path, ns=(times.read_ns, times.written_ns))

    def close(self) -> None:
        os.close(self._fd)

    @contextmanager
    def _opened(self) -> Iterator[BinaryIO]:
        mode = stat.S_IMODE(os.fstat(self._fd).st_mode)
        os.chmod(self._path, mode | 0o600)
        try:
            with open(self._path, "r+b") as file:
                yield file
        finally:
            os.chmod(self._path, mode)
