"""Label all that we make in the engine, so that it can be removed even after this process was killed."""

import atexit
import contextlib
import functools
import socket
import uuid
from pathlib import Path

from shaketable.core.concurrency import map_concurrently
from shaketable.core.files import data_folder
from shaketable.core.hashing import digest
from shaketable.core.locks import owner_has_died, owner_lock
from shaketable.sandbox.docker.client import docker, docker_words

_HOME, _OWNER, _SANDBOX = "shaketable.home", "shaketable.owner", "shaketable.sandbox"
_REMOVE_CONTAINERS = ("rm", "--force", "--volumes")
# How to list each kind of thing, and how to remove it. Containers go first, since they hold the rest.
_KINDS = (
    (("ps", "--all"), _REMOVE_CONTAINERS),
    (("network", "ls"), ("network", "rm")),
    (("volume", "ls"), ("volume", "rm", "--force")),
)


def labels(sandbox: str) -> dict[str, str]:
    """The labels for a sandbox's containers, networks and volumes: its data folder, process and name."""
    return {_HOME: _home_label(), _OWNER: _owner_name(data_folder()), _SANDBOX: sandbox}


def label_options(sandbox: str) -> list[str]:
    """The same labels, as options of `docker run` or `docker create`."""
    return [f"--label={name}={value}" for name, value in labels(sandbox).items()]


async def remove(sandbox: str) -> None:
    """Remove a sandbox's containers, networks and volumes."""
    await _remove(f"{_SANDBOX}={sandbox}")


async def remove_containers(*names: str) -> None:
    """Remove containers by name, which saves asking the engine for a list."""
    await docker(*_REMOVE_CONTAINERS, *names)


async def clear_orphans() -> int:
    """Remove what dead processes that used this data folder left, and return how many had left anything."""
    ours = ("--filter", f"label={_HOME}={_home_label()}", "--format", f'{{{{.Label "{_OWNER}"}}}}')
    listed = await map_concurrently(len(_KINDS), lambda kind: docker_words(*kind[0], *ours), _KINDS)
    owners = {owner for names in listed for owner in names}
    cleared = 0
    for owner in filter(str.isalnum, owners):
        with owner_has_died(_locks(data_folder()) / owner, exclusive=True) as has_died:
            if has_died:
                await _remove(f"{_OWNER}={owner}")
                cleared += 1
    return cleared


async def _remove(label: str) -> None:
    for listing, removal in _KINDS:
        if found := await docker_words(*listing, "--quiet", "--filter", f"label={label}"):
            await docker(*removal, *found)


def _home_label() -> str:
    return digest(socket.gethostname(), str(data_folder()))[:16]


def _locks(data: Path) -> Path:
    (folder := data / "docker-owners").mkdir(parents=True, exist_ok=True)
    return folder


@functools.cache
def _owner_name(data: Path) -> str:
    """This process's name in labels. Its lock is held until the process ends."""
    name, held = uuid.uuid4().hex, contextlib.ExitStack()
    held.enter_context(owner_lock(_locks(data) / name))
    atexit.register(held.close)
    return name
