"""Label all that we make in the engine, so that it can be removed even after we were killed."""

import atexit
import fcntl
import functools
import socket
import uuid
from pathlib import Path
from typing import TextIO

from shaketable.core.hashing import digest
from shaketable.sandbox.docker.client import docker, words
from shaketable.support.home import home

_HOME, _OWNER, _SANDBOX = "shaketable.home", "shaketable.owner", "shaketable.sandbox"
# How to list each kind of thing, and how to remove it. Containers go first, since they hold the rest.
_KINDS = (
    (("ps", "--all"), ("rm", "--force", "--volumes")),
    (("network", "ls"), ("network", "rm")),
    (("volume", "ls"), ("volume", "rm", "--force")),
)


def labels(sandbox: str) -> dict[str, str]:
    return {_HOME: _home_label(), _OWNER: Path(_held_lock(home()).name).name, _SANDBOX: sandbox}


def label_options(sandbox: str) -> list[str]:
    return [f"--label={name}={value}" for name, value in labels(sandbox).items()]


async def remove(sandbox: str, *, only_containers: bool) -> None:
    await _remove(f"{_SANDBOX}={sandbox}", 1 if only_containers else len(_KINDS))


async def clear_orphans() -> int:
    """Remove what dead processes of this data folder left, and say how many of them had left anything."""
    owners: set[str] = set()
    for listing, _ in _KINDS:
        shown = f'{{{{.Label "{_OWNER}"}}}}'
        owners.update(await words(*listing, "--filter", f"label={_HOME}={_home_label()}", "--format", shown))
    cleared = 0
    for owner in filter(str.isalnum, owners):
        file = _locks(home()) / owner
        with open(file, "a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            await _remove(f"{_OWNER}={owner}", len(_KINDS))
            file.unlink(missing_ok=True)
            cleared += 1
    return cleared


async def _remove(label: str, kinds: int) -> None:
    for listing, removal in _KINDS[:kinds]:
        if found := await words(*listing, "--quiet", "--filter", f"label={label}"):
            await docker(*removal, *found)


def _home_label() -> str:
    return digest(socket.gethostname(), str(home()))[:16]


def _locks(data: Path) -> Path:
    (folder := data / "docker-owners").mkdir(parents=True, exist_ok=True)
    return folder


@functools.cache
def _held_lock(data: Path) -> TextIO:
    """Held until this process ends, however it does."""
    file = _locks(data) / uuid.uuid4().hex
    lock = open(file, "w")  # noqa: SIM115
    fcntl.flock(lock, fcntl.LOCK_EX)
    atexit.register(file.unlink, missing_ok=True)
    return lock
