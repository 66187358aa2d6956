"""The location of the data folder, and atomic writing of files."""

import filecmp
import functools
import os
from collections.abc import Iterable
from pathlib import Path

import platformdirs

PathLike = str | os.PathLike[str]


def data_folder() -> Path:
    """Return the data folder that all runs share: `SHAKETABLE_HOME`, or the platform's usual place."""
    chosen = os.environ.get("SHAKETABLE_HOME")
    named = os.path.expanduser(chosen) if chosen else platformdirs.user_data_dir("shaketable")
    return _resolved(named if os.path.isabs(named) else os.path.join(os.getcwd(), named))


@functools.cache  # a trial asks ten times
def _resolved(path: str) -> Path:
    return Path(path).resolve()


def write_atomically(file: Path, parts: Iterable[str] | bytes) -> None:
    """Write a file atomically. If it already has this content, it is left untouched."""
    # A large report writes many thousands of files, so the usual case makes as few system calls as it can.
    folder, name = os.path.split(file)
    partial = os.path.join(folder, f".{name}.partial")
    try:
        target = open(partial, "xb")  # noqa: SIM115
    except OSError:
        file.parent.mkdir(parents=True, exist_ok=True)
        Path(partial).unlink(missing_ok=True)
        target = open(partial, "xb")  # noqa: SIM115
    is_placed = False
    try:
        with target:
            target.writelines([parts] if isinstance(parts, bytes) else map(str.encode, parts))
        if not (os.path.isfile(file) and filecmp.cmp(partial, file, shallow=False)):
            os.replace(partial, file)
            is_placed = True
    finally:
        if not is_placed:
            Path(partial).unlink(missing_ok=True)
