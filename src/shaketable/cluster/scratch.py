"""A worker's own folder, and clearing away those of workers that were killed."""

import fcntl
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from shaketable.sandbox.cache import remove_tree
from shaketable.support.home import home


@contextmanager
def open_scratch() -> Iterator[Path]:
    root = home() / "workers"
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    for old in root.glob("*.lock"):
        with suppress(OSError), open(old) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _remove(old.with_suffix(""))
    folder = root / uuid.uuid4().hex
    with open(folder.with_suffix(".new"), "w") as lock:
        # Locked before it has the name that others look for.
        fcntl.flock(lock, fcntl.LOCK_EX)
        folder.with_suffix(".new").rename(folder.with_suffix(".lock"))
        folder.mkdir()
        try:
            yield folder
        finally:
            _remove(folder)


def _remove(folder: Path) -> None:
    remove_tree(folder)
    folder.with_suffix(".lock").unlink()
