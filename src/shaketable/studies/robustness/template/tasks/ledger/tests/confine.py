"""Run the agent's program from a verifier, out of reach of the answers and the reward.

The program can read all but /tests, /logs and the `hidden` paths, and write only in the `writable` folders.
It can neither read nor signal the verifier, and none of its processes outlives `run`. Where the kernel has
Landlock, that and a seccomp filter hold it. Elsewhere it runs as a spare user, which needs real root.
Never catch ConfinementError: a verifier that can't confine must write no reward.

The program can see the verifier's command line, and can't list a folder above a hidden path. It shares the
verifier's network, memory and disk. `multiprocessing` works only if /dev/shm is writable. Read what the
program wrote with `read_file`, since it may have left a link to the answers.
"""

import ctypes
import errno
import os
import resource
import selectors
import signal
import stat
import struct
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

ALWAYS_HIDDEN = ("/tests", "/logs", "/logs/verifier")
DEFAULT_ENV = {"PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8", "PYTHONDONTWRITEBYTECODE": "1"}
CANNOT_START = 127

_libc = ctypes.CDLL(None, use_errno=True)


class ConfinementError(Exception):
    pass


@dataclass(frozen=True)
class Result:
    exit_code: int  # negative for a signal
    timed_out: bool
    stdout: bytes  # the last `output_limit` bytes of each
    stderr: bytes


def run(
    argv: Sequence[str],
    *,
    cwd: str | Path,
    timeout_sec: float,
    writable: Iterable[str | Path] = (),
    hidden: Iterable[str | Path] = (),
    env: Mapping[str, str] = DEFAULT_ENV,
    stdin: bytes = b"",
    output_limit: int = 1 << 16,
    file_limit: int = 1 << 28,
) -> Result:
    """Call it from a verifier with one thread. A program that can't start exits with CANNOT_START."""
    named = {Path(os.path.realpath(path)) for path in (*ALWAYS_HIDDEN, *hidden)}
    secrets = [path for path in named if not named.intersection(path.parents)]
    folders = [Path(os.path.realpath(path)) for path in writable]
    if any(a.is_relative_to(b) or b.is_relative_to(a) for a in folders for b in secrets):
        raise ConfinementError("a writable folder overlaps a hidden path")
    with ExitStack() as cleanup:
        try:
            _call("prctl", 36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER: orphans come to us
            # The program may own these, and a changed mode could keep the reward from being read.
            for path in filter(os.path.exists, named):
                cleanup.callback(_restore, str(path), path.stat())
            restrict = (_with_landlock if _landlock_version() else _as_spare_user)(secrets, folders, cleanup)
        except OSError as error:
            raise ConfinementError(f"can't confine the program: {error}") from error
        source = cleanup.enter_context(open(os.memfd_create("input"), "w+b", buffering=0))
        os.pwrite(source.fileno(), stdin, 0)
        try:
            process = subprocess.Popen(
                argv,
                cwd=cwd,
                env=env,
                stdin=source,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
                preexec_fn=partial(_enter, restrict, named, file_limit),
            )
        except subprocess.SubprocessError as error:
            raise ConfinementError("the kernel refused the confinement, or it did not hold") from error
        except OSError as error:
            return Result(CANNOT_START, False, b"", str(error).encode(errors="replace"))
        with process:
            return _watch(process, timeout_sec, output_limit)


def read_file(folder: str | Path, name: str, limit: int) -> bytes:
    """A plain file inside `folder`, or a ValueError that says what is wrong with it."""
    try:
        path = Path(os.path.realpath(Path(folder, name), strict=True))
        if not path.is_relative_to(os.path.realpath(folder)) or not path.is_file():
            raise ValueError(f"{name} is not a plain file in {folder}")
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except (OSError, RecursionError) as error:
        raise ValueError(f"{name} can't be read: {getattr(error, 'strerror', 'too many links')}") from None
    if len(content) > limit:
        raise ValueError(f"{name} is larger than {limit:,} bytes")
    return content


def _enter(restrict: Callable[[], None], hidden: Iterable[Path], file_limit: int) -> None:
    """Runs between fork and exec, and ends by trying the doors."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    _call("prctl", 38, 1, 0, 0, 0)  # PR_SET_NO_NEW_PRIVS: no exec gives a privilege back
    restrict()
    for path in (*hidden, Path(f"/proc/{os.getppid()}/mem")):
        with suppress(PermissionError, FileNotFoundError, NotADirectoryError):
            os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            raise ConfinementError(f"{path} can still be read")
    with suppress(PermissionError):
        os.kill(os.getppid(), 0)
        raise ConfinementError("the verifier can still be signalled")


def _watch(process: "subprocess.Popen[bytes]", timeout_sec: float, limit: int) -> Result:
    assert process.stdout and process.stderr
    kept = {process.stdout.fileno(): b"", process.stderr.fileno(): b""}
    deadline = time.monotonic() + timeout_sec
    with selectors.DefaultSelector() as pipes:

        def read(wait_sec: float) -> None:
            for key, _ in pipes.select(wait_sec):
                if data := os.read(key.fd, 1 << 20):  # the most that a pipe holds
                    kept[key.fd] = (kept[key.fd] + data)[-limit:]
                else:
                    pipes.unregister(key.fd)

        try:
            for pipe in kept:
                pipes.register(pipe, selectors.EVENT_READ)
            # WNOWAIT keeps the group's id from being reused before the kill.
            peek = partial(os.waitid, os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            while not (ended := peek()) and time.monotonic() < deadline:
                read(0.01)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            with suppress(ChildProcessError):
                while True:
                    os.waitpid(-process.pid, 0)
        read(0)
    return Result(process.returncode, not ended, *kept.values())


def _call(function: str, *args: object) -> int:
    result: int = getattr(_libc, function)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in args))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result


def _restore(path: str, before: os.stat_result) -> None:
    with suppress(FileNotFoundError):
        now = os.lstat(path)
        if (now.st_uid, now.st_gid) != (before.st_uid, before.st_gid):
            os.chown(path, before.st_uid, before.st_gid, follow_symlinks=False)
        if now.st_mode != before.st_mode:
            os.chmod(path, stat.S_IMODE(before.st_mode))


# Landlock guards files and the verifier's memory. The filter guards what older versions of it leave open.

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}  # column below, and audit number
_SYSCALLS = {
    "kill": (62, 129), "tkill": (200, 130), "tgkill": (234, 131), "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240), "prlimit64": (302, 261), "pidfd_send_signal": (424, 424),
    "fcntl": (72, 25), "ioctl": (16, 29), "setsid": (112, 157), "setpgid": (109, 154),
    "truncate": (76, 45), "open": (2, -1), "openat": (257, 56), "openat2": (437, 437),
    "io_uring_setup": (425, 425), "setxattr": (188, 5), "lsetxattr": (189, 6), "setxattrat": (463, 463),
}  # fmt: skip


def _landlock_version() -> int:
    try:
        return _call("syscall", _CREATE_RULESET, None, 0, 1) if os.uname().machine in _MACHINES else 0
    except OSError:
        return 0


def _with_landlock(hidden: list[Path], writable: list[Path], cleanup: ExitStack) -> Callable[[], None]:
    version = _landlock_version()
    everything = (1 << {1: 13, 2: 14}.get(version, 15)) - 1
    ruleset = _call("syscall", _CREATE_RULESET, struct.pack("Q", everything), 8, 0)
    cleanup.callback(os.close, ruleset)

    def allow(path: Path, rights: int) -> None:
        handle = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        try:
            if not stat.S_ISDIR(os.fstat(handle).st_mode):
                rights &= _EXECUTE | _WRITE_FILE | _READ_FILE
            _call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, handle), 0)
        finally:
            os.close(handle)

    # Landlock can only allow, so allow each neighbour of the way down to a hidden path.
    above = {folder for path in hidden for folder in path.parents}
    for folder in filter(os.path.isdir, above):
        for path in set(folder.iterdir()).difference(above, hidden):
            with suppress(FileNotFoundError):
                allow(path, _EXECUTE | _READ_FILE | _READ_DIR)
    allow(Path(os.devnull), _WRITE_FILE)
    for path in writable:
        allow(path, everything)
    code = _filter(version)

    def restrict() -> None:
        header, sets = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
        _call("capget", header, sets)
        kept = sets[1] & 2  # CAP_DAC_OVERRIDE, so that file modes matter as little as they did to the agent
        _call("capset", header, (ctypes.c_uint32 * 6)(kept, kept))
        _call("syscall", _RESTRICT_SELF, ruleset, 0)
        buffer = ctypes.create_string_buffer(code)
        _call("prctl", 22, 2, struct.pack("HP", len(code) // 8, ctypes.addressof(buffer)), 0, 0)  # seccomp

    return restrict


def _filter(landlock_version: int) -> bytes:
    column, machine = _MACHINES[os.uname().machine]
    step = partial(struct.pack, "HBBI")
    load, mask, if_equal, if_at_least, answer, fail = 0x20, 0x54, 0x15, 0x35, 0x06, 0x50000
    unknown = step(answer, 0, 0, fail | errno.ENOSYS)
    code = [step(load, 0, 0, 4), step(if_equal, 1, 0, machine), unknown]
    code += [step(load, 0, 0, 0), step(if_at_least, 0, 1, 1 << 30), unknown]

    def refuse(
        names: str, error: int, argument: int = 0, values: Iterable[int] = (0,), bits: int = 0
    ) -> None:
        """Fail these calls where the argument's `bits` equal one of the values: by default, always."""
        for name in names.split():
            for value in values:
                code.extend([step(load, 0, 0, 0), step(if_equal, 0, 4, _SYSCALLS[name][column] % 2**32)])
                code.extend([step(load, 0, 0, 16 + 8 * argument), step(mask, 0, 0, bits % 2**32)])
                code.extend([step(if_equal, 0, 1, value % 2**32), step(answer, 0, 0, fail | error)])

    ours = {-1, *_verifier_ids()}
    refuse("kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo prlimit64", errno.EPERM, 0, ours, -1)
    refuse("fcntl", errno.EPERM, 1, (8, 15), -1)  # these four name a process to get SIGIO
    refuse("ioctl", errno.EPERM, 1, (0x8901, 0x8902), -1)
    refuse("pidfd_send_signal io_uring_setup", errno.ENOSYS)
    refuse("setxattr lsetxattr setxattrat", errno.ENOTSUP)
    refuse("setsid setpgid", 0)  # they succeed and do nothing, so one kill of the group ends every process
    if landlock_version < 3:  # which can't stop a file from being emptied
        refuse("truncate openat2", errno.ENOSYS)
        for name, flags in (("open", 1), ("openat", 2)):
            refuse(name, errno.EACCES, flags, (os.O_TRUNC, os.O_TRUNC | 3), os.O_TRUNC | 3)
    return b"".join(code) + step(answer, 0, 0, 0x7FFF0000)


def _verifier_ids() -> Iterator[int]:
    """This process with its threads, its ancestors, and their groups as `kill` names them."""
    yield from map(int, os.listdir("/proc/self/task"))
    pid = os.getpid()
    while pid:
        parent, group = map(int, Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1:3])
        yield from (pid, -group or pid)
        pid = parent


# Without Landlock, file modes do the work. They are put back afterwards.


def _as_spare_user(hidden: list[Path], writable: list[Path], cleanup: ExitStack) -> Callable[[], None]:
    # This changes modes all over the file system, which is fit only for a container that will be thrown away.
    if os.geteuid() != 0 or not Path(__file__).is_relative_to("/tests"):
        raise ConfinementError("without Landlock, only a verifier that runs as root from /tests can confine")
    entries = list(_walk("/", {"/proc", "/sys", *map(str, (*hidden, *writable))}))
    taken = {owner for _, status in entries for owner in (status.st_uid, status.st_gid)}
    user = max(set(range(1, 60000)) - taken)
    cleanup.callback(_take_back, writable, user)
    for folder in writable:
        for path, _ in _walk(str(folder), set()):
            try:
                os.chown(path, user, user, follow_symlinks=False)
            except OSError as error:
                raise ConfinementError(f"there is neither Landlock nor a second user: {error}") from error
    for path, status in entries:
        if Path(path) in hidden:
            mode = status.st_mode & ~0o077
        elif stat.S_ISDIR(status.st_mode) or stat.S_ISREG(status.st_mode):
            mode = (status.st_mode | 0o004 | (status.st_mode & 0o100) >> 6) & ~0o002
        else:
            continue
        if mode != status.st_mode and Path(path) not in writable:
            with suppress(OSError):  # a read-only mount; `_enter` checks the hidden paths
                os.chmod(path, stat.S_IMODE(mode))
                cleanup.callback(_restore, path, status)

    def become() -> None:
        os.setgroups([])
        os.setgid(user)
        os.setuid(user)

    def kill_all() -> None:
        if not (pid := os.fork()):
            try:
                become()
                os.kill(-1, signal.SIGKILL)  # reached only as the spare user, so only its processes
            finally:
                os._exit(0)
        os.waitpid(pid, 0)

    def restrict() -> None:
        for stream in (0, 1, 2):
            os.fchown(stream, user, user)  # or /dev/stdout could not be opened
        become()

    cleanup.callback(kill_all)
    return restrict


def _take_back(folders: list[Path], user: int) -> None:
    for folder in folders:
        for path, status in _walk(str(folder), set()):
            if status.st_uid == user:
                os.chown(path, 0, 0, follow_symlinks=False)


def _walk(top: str, closed: set[str]) -> Iterator[tuple[str, os.stat_result]]:
    waiting = [top]
    while waiting:
        path = waiting.pop()
        with suppress(OSError):  # too deep for a path to name
            status = os.lstat(path)
            yield path, status
            if stat.S_ISDIR(status.st_mode) and path not in closed:
                waiting += (os.path.join(path, name) for name in os.listdir(path))
