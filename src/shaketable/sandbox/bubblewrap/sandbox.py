"""Start bubblewrap sandboxes from an image, and drive a running one from the host."""

import asyncio
import copy
import itertools
import os
import socket
import stat
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO, ClassVar

from shaketable.core import running_time
from shaketable.core.concurrency import in_thread
from shaketable.core.errors import AuditUnavailable, SandboxError
from shaketable.core.sandbox import (
    CommandResult,
    FileTimes,
    Folder,
    KillReason,
    Limits,
    ResourceUsage,
    Sandbox,
    Snapshot,
)
from shaketable.sandbox.archive import DamagedArchive, Unpacker
from shaketable.sandbox.audit.seccomp import audit_filter
from shaketable.sandbox.backend import KEPT_BYTES, LONGEST_ARGUMENT, bounded_text
from shaketable.sandbox.bubblewrap.guest import protocol
from shaketable.sandbox.bubblewrap.image import Image
from shaketable.sandbox.bubblewrap.launch import Bubblewrap, Channel, start_failure
from shaketable.sandbox.bubblewrap.services import Sidecar, run_services
from shaketable.sandbox.bubblewrap.store import Store, workspace_mb

MOST_FILES = 200_000
_GRADING_DISK_FACTOR = 2  # grading gets this many times the agent's disk, so a full one can be graded
_SMALL_ARCHIVE_BYTES = 20 << 10  # up to this size, handing it to a thread takes longer than unpacking it
_KILL_REASONS: dict[int, KillReason] = {
    protocol.KILLED_FOR_TIMEOUT: "timeout",
    protocol.KILLED_FOR_MEMORY: "memory",
    protocol.KILLED_FOR_PROCESSES: "processes",
}


@dataclass(frozen=True)
class BubblewrapEnvironment:
    """The `Environment` of the bubblewrap back end. `hidden` are host paths that it must not show."""

    image: Image
    limits: Limits
    hidden: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    workdir: str = "/"
    sidecars: Sequence[Sidecar] = ()
    restored_paths: Sequence[str] = ()  # the parts of a snapshot to restore; all of it if there are none

    def restoring_only(self, paths: Sequence[str]) -> "BubblewrapEnvironment":
        return replace(self, restored_paths=paths)

    @asynccontextmanager
    async def start(
        self, *, network: bool, snapshot: Path | None = None, grading: bool = False
    ) -> AsyncIterator["BubblewrapSandbox"]:
        async with AsyncExitStack() as cleanup:
            process = await Bubblewrap.launch(network=network)
            cleanup.push_async_callback(process.end)
            channel = Channel(*await asyncio.open_unix_connection(sock=process.channel))
            cleanup.callback(channel.close)
            sandbox = BubblewrapSandbox(self, process, channel, cleanup)
            try:
                await sandbox.enter(snapshot, network, _GRADING_DISK_FACTOR if grading else 1)
            except DamagedArchive:
                raise
            except (SandboxError, OSError) as error:
                raise start_failure(await process.end() or str(error)) from None
            if self.sidecars and not grading:
                services = run_services(self.sidecars, sandbox, network=network)
                sandbox.services = await cleanup.enter_async_context(services)
            yield sandbox


@dataclass(frozen=True)
class _Viewer:
    """The team member that a view of a sandbox belongs to, with a counter that numbers its commands."""

    agent: int
    queued: Callable[[float], None]
    commands: Iterator[int] = field(default_factory=itertools.count)


class BubblewrapSandbox:
    """The `Sandbox` of the bubblewrap back end, which works by sending requests to its process 1."""

    _store: Store
    _viewer: _Viewer | None = None
    _workspace = 0

    def __init__(
        self,
        environment: BubblewrapEnvironment,
        process: Bubblewrap,
        channel: Channel,
        cleanup: AsyncExitStack,
    ) -> None:
        self.services: dict[str, Sandbox] = {}  # the sandboxes of the task's services, by name
        self._environment = environment
        self._variables = _encoded(environment.env)
        self._process = process
        self._channel = channel
        self._cleanup = cleanup
        self._fd_lock = asyncio.Lock()

    async def enter(self, snapshot: Path | None, network: bool, disk_factor: int) -> None:
        """Put the task's files and any snapshot in place, and have process 1 move into the task's root."""
        image, limits = self._environment.image, self._environment.limits
        tmpfs = await self._tmpfs(disk_factor, workspace_mb(image.workspace))
        self._store = Store(tmpfs.host_fd, image.host_folders)
        await in_thread(self._store.fill, image.workspace, snapshot, self._environment.restored_paths)
        await self._channel.ask(
            "enter",
            store=tmpfs.guest_fd,
            layers=await image.layer_paths(network=network),
            system=image.system_paths(),
            hidden=list(self._environment.hidden),
            memory_mb=limits.memory_mb,
            processes=limits.processes,
            way_out=self._process.guest_fd,
        )

    async def run(
        self,
        command: str,
        *,
        timeout_sec: float,
        env: Mapping[str, str] | None = None,
        private: Mapping[str, Folder] | None = None,
        user: str | None = None,  # always root: a task that names another gets Docker
    ) -> CommandResult:
        script = command.encode(errors="replace")
        stdin = b""
        if len(script) > LONGEST_ARGUMENT:
            command, stdin = 'eval "$(</dev/stdin)" </dev/null', script
        argv = ("/bin/bash", "-c", command)
        return await self.execute(argv, timeout_sec=timeout_sec, env=env, private=private, stdin=stdin)

    async def execute(
        self,
        argv: Sequence[str],
        *,
        timeout_sec: float,
        env: Mapping[str, str] | None = None,
        private: Mapping[str, Folder] | None = None,
        cwd: str | None = None,
        stdin: bytes = b"",
    ) -> CommandResult:
        """Like `run`, but start a program from its arguments, without a shell."""
        started, stopped_before, viewer = running_time.now(), running_time.stopped_sec(), self._viewer
        answer = await self._channel.ask(
            "run",
            argv=[argument.encode(errors="replace") for argument in argv],
            env=self._variables | _encoded(env or {}),
            cwd=cwd or self._environment.workdir,
            stdin=stdin,
            private={path: _as_tmpfs(folder).guest_fd for path, folder in (private or {}).items()},
            timeout=timeout_sec,
            keep=KEPT_BYTES,
            label=b"%d %d %d" % (self._workspace, viewer.agent, next(viewer.commands)) if viewer else b"",
        )
        seconds, killed_for = running_time.now() - started, _KILL_REASONS.get(answer.reason)
        # The sandbox's clock runs on while we are stopped, though the command may be stopped too, or be
        # waiting for a service that we relay.
        if killed_for == "timeout" and seconds < timeout_sec and running_time.stopped_sec() > stopped_before:
            raise SandboxError("a command's time ran out while Shaketable was stopped")
        if viewer:
            viewer.queued(seconds - answer.ran_ms / 1000)
        return CommandResult(bounded_text(answer.data, answer.total), answer.number, seconds, killed_for)

    async def folder(self, archive: Path | None = None) -> "_Tmpfs":
        tmpfs = await self._tmpfs()
        if archive and archive.stat().st_size <= _SMALL_ARCHIVE_BYTES:
            tmpfs.fill(archive)
        elif archive:
            await in_thread(tmpfs.fill, archive)
        return tmpfs

    async def file(self, path: str) -> "_FileHandle | None":
        try:
            fd = await self._request_fd("file", path=path)
        except SandboxError:
            return None
        if stat.S_ISREG(os.fstat(fd).st_mode):
            return _FileHandle(fd)
        os.close(fd)
        return None

    async def read_from_service(self, service: str, path: str, limit: int) -> bytes:
        if not (file := await self.services[service].file(path)):
            return b""
        with closing(file):
            return await file.read(limit)

    @asynccontextmanager
    async def listen(self, serve: Callable[[], asyncio.Protocol]) -> AsyncIterator[int]:
        listener = await self.socket()
        listener.bind(("127.0.0.1", 0))
        server = await asyncio.get_running_loop().create_server(serve, sock=listener)
        try:
            yield listener.getsockname()[1]
        finally:
            server.close()

    async def socket(self) -> socket.socket:
        """A new TCP socket on the sandbox's network, for the host to listen or connect with."""
        new_socket = socket.socket(fileno=await self._request_fd("socket"))
        new_socket.setblocking(False)
        return new_socket

    async def _request_fd(self, operation: str, **arguments: object) -> int:
        """Ask process 1 to open something, and receive the descriptor."""

        async def request() -> int:
            async with self._fd_lock:
                await self._channel.ask(operation, **arguments)
                fd = socket.recv_fds(self._process.fds, 1, 1)[1][0]
                os.set_inheritable(fd, False)
                return fd

        # If it were cancelled halfway, the next caller would receive this request's descriptor.
        return await asyncio.shield(request())

    async def remove_links_into(self, paths: Sequence[str]) -> list[str]:
        trusted = self._store.original_links
        answer = await self._channel.ask("remove_links", protected=list(paths), trusted=trusted)
        return [link.decode(errors="replace") for link in answer.data.split(b"\0") if link]

    async def place_link(self, path: str, target: str) -> None:
        await self._channel.ask("place_link", path=path, target=target)

    async def kill_background(self) -> None:
        """Kill every process that earlier commands left. No command may be running."""
        await self._channel.ask("kill_background")

    async def stop(self) -> None:
        await self._process.kill()

    async def freeze(self, archive: Path) -> Snapshot:
        started = time.monotonic()
        await self.stop()
        lag = time.monotonic() - started
        return _snapshot(lag, await in_thread(self._store.save, archive))

    async def snapshot_running(self, archive: Path) -> Snapshot:
        started = time.monotonic()
        try:
            await self._channel.ask("pause")
            lag = time.monotonic() - started
            return _snapshot(lag, await in_thread(self._store.save, archive, live=True))
        except OSError as error:
            raise SandboxError(f"the snapshot failed: {error.strerror or error}") from None
        finally:
            with suppress(SandboxError):
                await self._channel.ask("resume")

    async def resource_usage(self) -> ResourceUsage:
        cpu_ms, held, read, written, processes = protocol.CONSUMPTION.unpack(
            (await self._channel.ask("resource_usage")).data
        )
        return ResourceUsage(
            cpu_sec=cpu_ms / 1000,
            read_mb=read / 2**20,
            written_mb=written / 2**20,
            memory_mb=held / 2**20,
            disk_mb=self._store.used_bytes() / 2**20,
            processes=processes,
        )

    async def attach_audit(self, control_socket: int, workspace: int, with_checks: bool = False) -> None:
        compiled = audit_filter(with_checks)
        socket.send_fds(self._process.fds, [b"."], [control_socket])
        try:
            await self._channel.ask("tap", program=compiled.program, installing_call=compiled.installing_call)
        except SandboxError as error:
            raise AuditUnavailable(f"the kernel refused a seccomp listener ({error})") from None
        self._workspace = workspace

    def view_for(self, agent: int, queued: Callable[[float], None]) -> "BubblewrapSandbox":
        view = copy.copy(self)
        view._viewer = _Viewer(agent, queued)
        return view

    async def _tmpfs(self, disk_factor: int = 1, more_mb: int = 0) -> "_Tmpfs":
        megabytes = self._environment.limits.disk_mb * disk_factor + more_mb
        guest_fd = (
            await self._channel.ask("tmpfs", megabytes=megabytes, inodes=MOST_FILES * disk_factor)
        ).number
        host_fd = os.open(f"/proc/{self._process.pid}/fd/{guest_fd}", os.O_PATH | os.O_DIRECTORY)
        self._cleanup.callback(os.close, host_fd)
        return _Tmpfs(guest_fd, host_fd)


@dataclass(frozen=True)
class _Tmpfs:
    """A `Folder` that is a tmpfs of its own, of which the host and process 1 each hold a descriptor."""

    is_copy: ClassVar[bool] = False
    guest_fd: int
    host_fd: int

    def read(self, name: str, limit: int) -> bytes | None:
        try:
            # O_PATH opens nothing yet, so a link, a pipe or a device can do no harm.
            handle = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=self.host_fd)
        except FileNotFoundError:
            return None
        except PermissionError:
            raise ValueError("is in a folder that can't be read") from None
        try:
            if not stat.S_ISREG(os.fstat(handle).st_mode):
                raise ValueError("is not a plain file")
            os.chmod(f"/proc/self/fd/{handle}", 0o600)
            with open(f"/proc/self/fd/{handle}", "rb") as file:
                content = file.read(limit + 1)
        finally:
            os.close(handle)
        if len(content) > limit:
            raise ValueError(f"is larger than {limit:,} bytes")
        return content

    def fill(self, archive: Path) -> None:
        unpacker = Unpacker(lambda name: f"/proc/self/fd/{self.host_fd}/{name}")
        unpacker.unpack(archive)
        unpacker.finish()


class _FileHandle:
    """A `File` that is held by an O_PATH descriptor, and so is followed through a rename."""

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


def _encoded(env: Mapping[str, str]) -> dict[bytes, bytes]:
    return {os.fsencode(name): os.fsencode(value) for name, value in env.items()}


def _snapshot(lag: float, left_out: list[str]) -> Snapshot:
    return Snapshot(lag, [f"/{os.fsencode(name).decode(errors='replace'):.200}" for name in left_out[:100]])


def _as_tmpfs(folder: Folder) -> _Tmpfs:
    assert isinstance(folder, _Tmpfs)
    return folder
