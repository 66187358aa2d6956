"""Listing and hashing a task's files, without following any link."""

import hashlib
import os
from collections.abc import Container, Iterator
from pathlib import Path

from shaketable.core.errors import ShaketableError
from shaketable.core.hashing import digest

# Left behind by tools that merely looked at the task, so no part of its identity.
LITTER = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".DS_Store"}


def walk(folder: Path) -> Iterator[Path]:
    """Everything below `folder`, each folder before what it holds."""
    waiting = sorted(folder.iterdir(), reverse=True)
    while waiting:
        path = waiting.pop()
        if path.name not in LITTER:
            yield path
            if path.is_dir() and not path.is_symlink():
                waiting += sorted(path.iterdir(), reverse=True)


def content_hash(folder: Path, without: Container[str] = ()) -> str:
    try:
        named = ((path.relative_to(folder).as_posix(), path) for path in walk(folder))
        return digest([(name, _content(path)) for name, path in named if name not in without])
    except OSError as error:
        raise ShaketableError(f"{error.filename}: {error.strerror}.") from None


def _content(path: Path) -> object:
    if path.is_symlink():
        return "link", os.readlink(path)
    if not path.is_file():
        return "folder"
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest(), bool(path.stat().st_mode & 0o100)
