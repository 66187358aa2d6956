"""Digests, and writes that survive a crash at any moment."""

import hashlib
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Index = dict[str, str]


def canonical(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def is_plain_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def index_of(folder: Path) -> Index:
    index: Index = {}
    for path in folder.iterdir() if is_plain_folder(folder) else ():
        if is_plain_folder(path):
            index |= {f"{path.name}/{inner}": value for inner, value in index_of(path).items()}
        else:
            index[path.name] = digest(path.read_bytes()) if is_plain_file(path) else "special"
    return index


def index_digest(index: Index) -> str:
    return digest(canonical(index))


def sync(path: Path) -> None:
    """A new name is durable only once the folder that holds it is synced too."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def new_scratch(beside: Path) -> Path:
    """A path on the same file system, as a rename needs."""
    return Path(tempfile.mkdtemp(prefix=".scratch-", dir=beside.parent), beside.name)


def set_aside(path: Path) -> None:
    """One rename, where deleting could be cut short and leave half a package in place."""
    if os.path.lexists(path):
        path.rename(new_scratch(path))


def publish_folder(staged: Path, target: Path) -> None:
    for path in (*staged.iterdir(), staged):
        sync(path)
    set_aside(target)
    staged.rename(target)
    sync(target.parent)


def publish_file(content: bytes, target: Path) -> None:
    if is_plain_file(target) and target.read_bytes() == content:
        return
    staged = new_scratch(target)
    staged.write_bytes(content)
    sync(staged)
    if is_plain_folder(target):
        set_aside(target)
    staged.replace(target)
    sync(target.parent)


def remove_scratch(folder: Path) -> None:
    for path in list(folder.glob(".*")):
        if is_plain_folder(path):
            shutil.rmtree(path)
        else:
            path.unlink()
