"""Files with holes, such as disk images, in GNU tar's format 0.1: `tarfile` reads it, but can't write it."""

import errno
import os
import stat
import tarfile
import tempfile
from collections.abc import Iterator
from typing import IO, cast

SPARSE = "GNU.sparse."
_MOST_DATA = 8**11 - 1  # beyond this, `tarfile` loses its place in the archive
_CHUNK = 1 << 20


def is_sparse(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) and status.st_size - status.st_blocks * 512 >= _CHUNK


def is_too_large(status: os.stat_result) -> bool:
    return is_sparse(status) and status.st_blocks * 512 > _MOST_DATA


def add_sparse(archive: tarfile.TarFile, member: tarfile.TarInfo, file: int) -> None:
    extents = [*_extents(file), (member.size, 0)]
    member.pax_headers = {
        **member.pax_headers,
        f"{SPARSE}size": str(member.size),
        f"{SPARSE}numblocks": str(len(extents)),
        f"{SPARSE}map": ",".join(f"{start},{size}" for start, size in extents),
    }
    with tempfile.SpooledTemporaryFile(_CHUNK) as data:
        for start, size in _in_chunks(extents):
            data.write(os.pread(file, size, start))
        member.size = data.tell()
        data.seek(0)
        archive.addfile(member, data)


def write_sparse(member: tarfile.TarInfo, content: IO[bytes], file: IO[bytes]) -> None:
    for start, size in _in_chunks(cast("list[tuple[int, int]]", member.sparse)):
        content.seek(start)
        file.seek(start)
        file.write(content.read(size))
    file.truncate(member.size)


def _extents(file: int) -> Iterator[tuple[int, int]]:
    """The start and size of each stretch of data."""
    end = 0
    try:
        while True:
            start = os.lseek(file, end, os.SEEK_DATA)
            end = os.lseek(file, start, os.SEEK_HOLE)
            if not 0 <= start < end:  # the last page of the largest file overflows
                return
            yield start, end - start
    except OSError as error:
        if error.errno != errno.ENXIO:  # no more data
            raise


def _in_chunks(extents: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    for start, size in extents:
        for offset in range(0, size, _CHUNK):
            yield start + offset, min(_CHUNK, size - offset)
