"""One command: starting it, and keeping both ends of its output."""

import _signal  # type: ignore[import-not-found]  # `signal` would import `enum`, at 3 ms a sandbox
import os
import resource
import time

from . import linux
from .rootfs import PRIVACY_CAPABILITY
from .tap import Tap

SIGKILL: int = _signal.SIGKILL
_CANNOT_RUN = 126
OPEN_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)  # as we were started, and as commands get it


class Command:
    def __init__(self, request: int, timeout: float, keep: int) -> None:
        self.request = request
        self.started = time.monotonic()
        self.deadline = self.started + timeout
        self.killed_for = 0
        self.total = 0
        self._keep = keep
        self._head = bytearray()
        self._tail = b""

    def take(self, data: bytes) -> None:
        self.total += len(data)
        room = self._keep - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-self._keep :]

    def kept(self) -> bytes:
        return bytes(self._head) + self._tail


def start(
    argv: list[bytes],
    env: dict[bytes, bytes],
    cwd: str,
    stdin: bytes,
    private: dict[str, int],
    processes: int,
    audit: tuple[Tap, bytes] | None,
) -> tuple[int, int]:
    """The new process, which leads its own session, and the pipe that carries its output."""
    reader, writer = os.pipe()
    try:
        pid = os.fork()
    except OSError:
        os.close(reader)
        os.close(writer)
        raise
    if pid:
        os.close(writer)
        os.set_blocking(reader, False)
        return pid, reader
    try:
        os.dup2(writer, 1)
        os.dup2(writer, 2)
        os.setsid()
        os.dup2(_input(stdin), 0)
        _confine(private, processes)
        # An agent that deletes its folder still gets a shell, and so does its verifier.
        os.chdir(cwd if os.path.isdir(cwd) else "/")
        if audit:
            audit[0].attach(audit[1])
        os.execve(_find(argv[0], env), argv, env)
    except (OSError, ValueError) as error:
        os.write(2, b"%s: %s\n" % (argv[0], str(error).encode(errors="replace")))
    finally:
        os._exit(_CANNOT_RUN)


def _input(data: bytes) -> int:
    if not data:
        return os.open("/dev/null", os.O_RDONLY)
    file = os.memfd_create("input")
    os.pwrite(file, data, 0)
    return file


def _find(program: bytes, env: dict[bytes, bytes]) -> bytes:
    if b"/" in program:
        return program
    candidates = (os.path.join(folder, program) for folder in env.get(b"PATH", b"").split(b":"))
    return next((path for path in candidates if os.access(path, os.X_OK)), program)


def _confine(private: dict[str, int], processes: int) -> None:
    # Python ignores these two, and a program would inherit that.
    _signal.signal(_signal.SIGPIPE, _signal.SIG_DFL)
    _signal.signal(_signal.SIGXFSZ, _signal.SIG_DFL)
    hard = resource.getrlimit(resource.RLIMIT_NPROC)[1]
    allowed = processes if hard == resource.RLIM_INFINITY else min(processes, hard)
    resource.setrlimit(resource.RLIMIT_NPROC, (allowed, allowed))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_NOFILE, OPEN_FILES)
    if not private:
        linux.forbid_capability(PRIVACY_CAPABILITY)
        return
    linux.unshare_mounts()
    for path, tmpfs in private.items():
        _make_real_folder(path)
        linux.attach(tmpfs, path)


def _make_real_folder(path: str) -> None:
    """Whatever the agent left at this path, a link included, gives way."""
    reached = ""
    for part in path.strip("/").split("/"):
        reached += f"/{part}"
        if os.path.islink(reached) or (os.path.lexists(reached) and not os.path.isdir(reached)):
            os.unlink(reached)
        os.makedirs(reached, exist_ok=True)
