"""Start bubblewrap with the guest inside as process 1, send requests to the guest, and end it."""

import asyncio
import fcntl
import functools
import itertools
import json
import marshal
import os
import py_compile
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TypeVar

from shaketable.core.errors import SandboxError
from shaketable.core.hashing import digest
from shaketable.sandbox.backend import HOSTNAME
from shaketable.sandbox.background import take_spare
from shaketable.sandbox.bubblewrap.guest import linux
from shaketable.sandbox.bubblewrap.guest.protocol import ANSWER, FAILED, REQUEST
from shaketable.sandbox.cache import cache_root, cached

LAYERS = "/layers"  # where process 1 finds the cache, until it moves into the task's root
_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32")
_GUEST = Path(__file__).parent / "guest"
# Collecting garbage during the imports would find none, and take half a millisecond.
_BOOT = "import gc; gc.disable(); from guest.server import Server; gc.freeze(); gc.enable(); Server().serve()"
_LARGEST_ANSWER = 1 << 20

End = TypeVar("End", socket.socket, BinaryIO)


@functools.cache
def system_folders() -> tuple[str, ...]:
    """The names of the host's top folders, such as usr, that lie beneath every image."""
    return tuple(name for name in _SYSTEM if os.path.isdir(f"/{name}") and not os.path.islink(f"/{name}"))


@functools.cache
def system_links() -> dict[str, str]:
    """The system folders that are links on this host, such as bin, with their targets."""
    return {name: os.readlink(f"/{name}") for name in _SYSTEM if os.path.islink(f"/{name}")}


class Bubblewrap:
    """One bubblewrap process, and the process 1 that it started."""

    def __init__(
        self,
        process: "subprocess.Popen[bytes]",
        channel: socket.socket,
        fds: socket.socket,
        guest_fd: int,
        stderr: BinaryIO,
    ) -> None:
        self.channel = channel  # the socket for requests and answers
        self.fds = fds  # the socket over which file descriptors are passed, in both directions
        self.guest_fd = guest_fd  # the number that the other end of `fds` has in process 1
        self.pid = 0
        self._process = process
        self._stderr = stderr
        self._pidfd = -1

    @classmethod
    async def launch(cls, *, network: bool) -> "Bubblewrap":
        """Get a bubblewrap in new namespaces, whose guest waits for its first request.

        Until then a guest knows nothing of any task, so a run always has the next one starting.
        """
        start = functools.partial(cls._start, network)
        if spare := await take_spare(("bubblewrap", network), start, cls._discard):
            if spare._process.poll() is None:
                return spare
            await spare._discard()
        return await start()

    @classmethod
    async def _start(cls, network: bool) -> "Bubblewrap":
        program = shutil.which("bwrap")
        if program is None:
            raise SandboxError("bubblewrap is not installed. `shaketable doctor` says how to get it.")
        guest = await cached(_guest_key(), _compile_guest)
        with ExitStack() as temporary:
            with ExitStack() as ours, ExitStack() as theirs:
                channel, stdin = _pair(socket.socketpair(), ours, theirs)
                fds, guest_end = _pair(socket.socketpair(type=socket.SOCK_SEQPACKET), ours, theirs)
                stderr, stderr_end = _pair(_pipe(), ours, theirs)
                info, info_end = _pair(_pipe(), temporary, theirs)
                resume_end, _ = _pair(_pipe(), theirs, temporary)
                # It holds both ends of `info`, or it would die of writing there after we were killed.
                passed = [guest_end.fileno(), info.fileno(), info_end.fileno()]
                # Root maps every id, which installing packages needs. Other users can map only their own.
                identity = ["--uid", "0", "--gid", "0"]
                if is_root := os.geteuid() == 0:
                    identity = ["--userns-block-fd", str(resume_end.fileno())]
                    passed.append(resume_end.fileno())
                process = subprocess.Popen(
                    [program, "--info-fd", str(info_end.fileno()), *identity, *_arguments(guest, network)],
                    stdin=stdin.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=stderr_end,
                    pass_fds=passed,
                    env={},
                    start_new_session=True,  # so that Ctrl-C reaches only us
                )
                fcntl.fcntl(stderr_end, fcntl.F_SETOWN, process.pid)  # see `linux.die_with_host`
                launched = cls(process, channel, fds, guest_end.fileno(), stderr)
                ours.pop_all()
            try:
                await launched._find_process_1(info.fileno(), is_root)
            except BaseException as error:
                printed = await launched._discard()
                if isinstance(error, OSError | ValueError):
                    raise start_failure(printed or str(error)) from None
                raise
        return launched

    async def _discard(self) -> str:
        """End a bubblewrap whose channel nobody has taken over, and return its error output."""
        with self.channel:
            return await self.end()

    async def _find_process_1(self, info: int, is_root: bool) -> None:
        """Read the guest's process id from bubblewrap and, as root, write its id maps."""
        report = b""
        while b"}" not in report:
            await _readable(info)
            if not (more := os.read(info, 4096)):
                break
            report += more
        self.pid = json.loads(report)["child-pid"]
        self._pidfd = linux.pidfd_open(self.pid)
        if is_root:
            for name in ("uid_map", "gid_map"):
                Path(f"/proc/{self.pid}/{name}").write_text(_identity_map(name))

    async def kill(self) -> None:
        """Kill process 1 and wait for it. The kernel lets it end only after all others in the sandbox."""
        if self._pidfd >= 0:
            with suppress(ProcessLookupError):
                linux.pidfd_send_signal(self._pidfd, signal.SIGKILL)
            await _readable(self._pidfd)

    async def end(self) -> str:
        """Kill the sandbox and bubblewrap, and return the end of bubblewrap's error output."""
        if self._stderr.closed:
            return ""
        self.fds.close()
        if self._pidfd < 0:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        else:
            await self.kill()
            os.close(self._pidfd)
            self._pidfd = -1
            self._process.kill()
        self._process.wait()
        with self._stderr:
            return self._stderr.read().decode(errors="replace").strip()[-2000:]


@dataclass(frozen=True)
class Answer:
    """The guest's answer to one request."""

    number: int  # an exit status or a descriptor
    reason: int  # why a command was killed, or `FAILED`; otherwise 0
    total: int  # the bytes that a command printed, of which `data` may hold only a part
    ran_ms: int
    data: bytes


class Channel:
    """Sends requests to the guest and matches its answers to them. Many may be open at once."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writer = writer
        self._ids = itertools.count()
        self._waiting: dict[int, asyncio.Future[Answer | None]] = {}
        self._listener = asyncio.create_task(self._listen(reader))

    async def ask(self, operation: str, **arguments: object) -> Answer:
        """Call the guest's method named `operation`, and wait. A failure raises `SandboxError`."""
        answer = None
        if not self._listener.done():
            request = next(self._ids)
            self._waiting[request] = asyncio.get_running_loop().create_future()
            self._send(request, operation, arguments)
            try:
                answer = await self._waiting[request]
            except asyncio.CancelledError:
                # Otherwise a command would go on working after its agent's time is up.
                if not self._listener.done() and not self._writer.is_closing():
                    self._send(next(self._ids), "abandon", {"abandoned": request})
                raise
            finally:
                del self._waiting[request]
        if answer is None:
            raise SandboxError("the sandbox ended by itself")
        if answer.reason == FAILED:
            raise SandboxError(answer.data.decode(errors="replace"))
        return answer

    def close(self) -> None:
        self._writer.close()

    def _send(self, request: int, operation: str, arguments: dict[str, object]) -> None:
        body = marshal.dumps((request, operation, arguments))
        self._writer.write(REQUEST.pack(len(body)) + body)

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        with suppress(asyncio.IncompleteReadError, OSError):
            while True:
                request, number, reason, total, ran_ms, size = ANSWER.unpack(
                    await reader.readexactly(ANSWER.size)
                )
                if size > _LARGEST_ANSWER:
                    break
                self._deliver(request, Answer(number, reason, total, ran_ms, await reader.readexactly(size)))
        for request in self._waiting:
            self._deliver(request, None)

    def _deliver(self, request: int, answer: Answer | None) -> None:
        if (future := self._waiting.get(request)) and not future.done():
            future.set_result(answer)


def start_failure(cause: str) -> SandboxError:
    """The error to raise when a sandbox could not start."""
    return SandboxError(f"The sandbox could not start: {cause}\n`shaketable doctor` says how to fix it.")


def _pipe() -> tuple[BinaryIO, BinaryIO]:
    reader, writer = os.pipe()
    return open(reader, "rb", buffering=0), open(writer, "wb", buffering=0)


def _pair(ends: tuple[End, End], first: ExitStack, second: ExitStack) -> tuple[End, End]:
    """Return the two ends of a pipe or socket, each of which is closed with its own stack."""
    return first.enter_context(ends[0]), second.enter_context(ends[1])


@functools.cache
def _identity_map(name: str) -> str:
    """A uid or gid map that maps every id which this process has to itself."""
    ranges = (line.split() for line in Path(f"/proc/self/{name}").read_text().splitlines())
    return "".join(f"{first} {first} {count}\n" for first, _, count in ranges)


def _arguments(guest: Path, network: bool) -> list[str]:
    python = os.path.realpath(sys.executable)
    prefix = os.path.realpath(sys.base_prefix)
    arguments = ["--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"]
    arguments += [] if network else ["--unshare-net"]
    arguments += ["--as-pid-1", "--cap-add", "ALL", "--hostname", HOSTNAME]
    for name in system_folders():
        arguments += ["--ro-bind", f"/{name}", f"/{name}"]
    for name, target in system_links().items():
        arguments += ["--symlink", target, f"/{name}"]
    arguments += ["--proc", "/proc", "--dev", "/dev", "--ro-bind", str(cache_root()), LAYERS]
    for path in (prefix, python) if not python.startswith(f"{prefix}/") else (prefix,):
        if not f"{path}/".startswith("/usr/"):
            arguments += ["--ro-bind", path, path]
    # All that `ps` can show of process 1 is the last line.
    arguments += ["--symlink", python, "/boot/init", "--setenv", "PATH", "/boot"]
    arguments += ["--setenv", "PYTHONHOME", prefix, "--setenv", "LD_LIBRARY_PATH", f"{prefix}/lib"]
    return [*arguments, "--chdir", f"{LAYERS}/{guest.name}", "init", "-BS", "-Xutf8", "boot"]


@functools.cache
def _guest_key() -> str:
    sources = [file.read_text() for file in sorted(_GUEST.glob("*.py"))]
    return "guest-" + digest(sys.version, _BOOT, sources)[:16]


async def _compile_guest(entry: Path) -> None:
    for file in _GUEST.glob("*.py"):
        py_compile.compile(str(file), str(entry / "guest" / f"{file.stem}.pyc"), file.name, doraise=True)
    (entry / "boot").write_text(_BOOT)


async def _readable(fd: int) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(fd, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(fd)
