"""The protocols that a sandbox back end implements, and the values that they take and return."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal, Protocol

from shaketable.core.base import Frozen

OUTPUT_LIMIT = 30_000  # characters of one command's output
DELETED = "SHAKETABLE.deleted"  # a snapshot's tar header for a file of the image that the agent removed
ROOT = "0"
IMAGE_USER = ""  # as a command's `user`, this means the user that the image names
PRIVATE_MOUNT = "/.staging"  # where Shaketable's own commands find the private folder that they are given

SandboxName = Literal["bubblewrap", "docker"]  # the keys of `sandbox.selection.BACKENDS`
KillReason = Literal["timeout", "memory", "processes"]


@dataclass(frozen=True)
class ToolResult:
    """The output and exit code of a tool call."""

    output: str
    exit_code: int


class Limits(Frozen):
    """The most memory, disk, processes and CPUs that a sandbox may use."""

    memory_mb: int
    disk_mb: int
    processes: int
    cpus: float | None = None


class ImageFacts(Frozen):
    """What the record keeps about the image that was built for a task."""

    key: str
    base_image: str
    stand_in: str = ""  # under bubblewrap, the host system that took the place of `base_image`
    python: str = ""
    sandbox: SandboxName = "bubblewrap"
    docker_id: str = ""
    digest: str = ""  # the registry's digest of `base_image`, if bubblewrap pulled it
    host_bash: bool = False  # whether the pulled image had no bash, and was given the host's


@dataclass(frozen=True)
class CommandResult:
    """The result of a command in a sandbox. `killed_for` names the limit that ended it, if one did."""

    output: str
    exit_code: int
    seconds: float
    killed_for: KillReason | None = None


@dataclass(frozen=True)
class Snapshot:
    """What is known about a snapshot after saving it: how long stopping took, and what wasn't saved."""

    lag_sec: float  # from the order to stop until the last writer was gone
    left_out: list[str]


class ResourceUsage(Frozen):
    """What a sandbox has used since it started, and what it holds now."""

    cpu_sec: float
    read_mb: float  # through any descriptor, pipes included
    written_mb: float
    memory_mb: float
    disk_mb: float
    processes: int  # threads count too

    def since(self, start: "ResourceUsage") -> "ResourceUsage":
        """Return the use since the earlier reading `start`. Memory, disk and processes stay as now."""
        sums = ("cpu_sec", "read_mb", "written_mb")
        return self.model_copy(update={name: getattr(self, name) - getattr(start, name) for name in sums})

    @classmethod
    def total(cls, each: Sequence["ResourceUsage"]) -> "ResourceUsage":
        """Add up the use of several sandboxes."""
        return cls(**{name: sum(getattr(one, name) for one in each) for name in cls.model_fields})


class Folder(Protocol):
    """A private folder. A command sees it only if it is passed to `Sandbox.run` in `private`."""

    is_copy: ClassVar[bool]  # whether `read` uses a copy, which processes that are left can't change

    def read(self, name: str, limit: int) -> bytes | None:
        """Return the content of a file in the folder, or None if there is no such file.

        Raises ValueError for anything but a regular file of at most `limit` bytes.
        """


@dataclass(frozen=True)
class FileTimes:
    """A file's inode number, and when it was last read and written."""

    inode: int
    read_ns: int
    written_ns: int


class File(Protocol):
    """An open regular file in a running sandbox. Its methods raise OSError when they fail."""

    async def times(self) -> FileTimes: ...

    async def read(self, limit: int) -> bytes: ...

    async def write(self, content: bytes, times: FileTimes) -> None:
        """Replace the file's content, and set its times to `times`."""

    def close(self) -> None: ...


class Listener(Protocol):
    """A place where the gateway can serve a program: a sandbox, or this machine."""

    def listen(self, serve: Callable[[], asyncio.Protocol]) -> AbstractAsyncContextManager[int]:
        """Listen on 127.0.0.1 there, and yield the port. The host serves each connection to it."""


class Sandbox(Protocol):
    """A running, isolated copy of a task's image, in which commands can be run."""

    async def run(
        self,
        command: str,
        *,
        timeout_sec: float,
        env: Mapping[str, str] | None = None,
        private: Mapping[str, Folder] | None = None,
        user: str | None = None,
    ) -> CommandResult:
        """Run a shell command as the agent's user, unless `user` names another.

        `private` maps paths to folders that this command sees there.
        """

    async def folder(self, archive: Path | None = None) -> Folder:
        """Make a private folder, either empty or with the content of `archive`.

        The archive must exist for as long as the folder is used.
        """

    async def file(self, path: str) -> File | None:
        """Open a file of the sandbox, or return None if the path is not a regular file."""

    async def read_from_service(self, service: str, path: str, limit: int) -> bytes:
        """Read up to `limit` bytes of a file in a service. It is empty if the path is not a regular file."""

    def listen(self, serve: Callable[[], asyncio.Protocol]) -> AbstractAsyncContextManager[int]:
        """Listen on the sandbox's 127.0.0.1, and yield the port. The host serves each connection to it."""

    async def remove_links_into(self, paths: Sequence[str]) -> list[str]:
        """Remove the symbolic links that an agent made into `paths`, and return their names."""

    async def place_link(self, path: str, target: str) -> None:
        """Make `path` a link to `target` for later commands, whatever an agent left there or in its way."""

    async def stop(self) -> None:
        """Kill every process of the sandbox, and return once none is left."""

    async def freeze(self, archive: Path) -> Snapshot:
        """Stop the sandbox, then save everything that was written to `archive`."""

    async def snapshot_running(self, archive: Path) -> Snapshot:
        """Pause every process, save everything that was written to `archive`, and let them go on."""

    async def resource_usage(self) -> ResourceUsage | None:
        """Return what the sandbox has used, or None if the back end can't measure it."""

    async def attach_audit(self, control_socket: int, workspace: int, with_checks: bool = False) -> None:
        """Have the audit supervise each later command that is run through `view_for`.

        The first argument is the descriptor of the supervisor's socket. `with_checks` adds tests for a
        file's existence, and `flock`. Raises `AuditUnavailable` if this sandbox can't be audited.
        """

    def view_for(self, agent: int, queued: Callable[[float], None]) -> "Sandbox":
        """Return the same sandbox for one member of a team, so that its commands are attributed to it.

        `queued` is called with the seconds for which each of its commands waited to start.
        """


class Environment(Protocol):
    """A built task, from which any number of fresh sandboxes start."""

    def start(
        self, *, network: bool, snapshot: Path | None = None, grading: bool = False
    ) -> AbstractAsyncContextManager[Sandbox]:
        """Start a fresh sandbox, with the files of `snapshot` restored if one is given."""

    def restoring_only(self, paths: Sequence[str]) -> "Environment":
        """Return a copy that restores only what is under `paths` from a snapshot, or all if it is empty."""
