"""Which runs are alive. The kernel drops a lock when its holder dies, so no process id is trusted."""

import fcntl
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def alive(folder: Path) -> Iterator[str]:
    owner = uuid.uuid4().hex
    with open(folder / owner, "x") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield owner
        finally:
            (folder / owner).unlink(missing_ok=True)


def has_died(folder: Path, owner: str) -> bool:
    try:
        with open(folder / owner) as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except FileNotFoundError:
        return True
    (folder / owner).unlink(missing_ok=True)
    return True
