"""Receive and answer seccomp notifications, and inspect the thread that one came from."""

import ctypes
import errno
import fcntl
import os
import struct
from contextlib import suppress

_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_NOTIFICATION = struct.Struct("=QIIiIQ6Q")  # id, thread, flags, call, architecture, address, arguments
_RESPONSE = struct.Struct("=QqiI")
_CONTINUE = _WAKE_ON_THIS_CORE = 1
_OPENAT2, _RESOLVE_IN_ROOT = 437, 0x10
_PATH_MAX, _PAGE = 4096, os.sysconf("SC_PAGE_SIZE")
_RETRIES = 100
_LONGEST_STATUS = 1 << 20  # it lists the groups of its process, of which there can be 65,536

_libc = ctypes.CDLL(None, use_errno=True)
_read_process = _libc.process_vm_readv
_ONE, _ZERO = ctypes.c_ulong(1), ctypes.c_ulong(0)
_libc.syscall.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_long]
_buffer = ctypes.create_string_buffer(_PATH_MAX)
_view = memoryview(_buffer)
_ours, _theirs = (ctypes.c_size_t * 2)(ctypes.addressof(_buffer), _PATH_MAX), (ctypes.c_size_t * 2)()
_FOLDER_IN_ROOT = struct.pack("=QQQ", os.O_PATH | os.O_DIRECTORY | os.O_CLOEXEC, 0, _RESOLVE_IN_ROOT)


def prefer_quick_wakes(listener: int) -> None:
    """Ask the kernel to switch between a caller and the supervisor on one core, which is faster."""
    with suppress(OSError):  # Linux has this only since 6.6
        fcntl.ioctl(listener, _SET_FLAGS, _WAKE_ON_THIS_CORE)


def receive(listener: int) -> tuple[int, ...] | None:
    """The fields of the next notification, or None if a signal has interrupted its call."""
    notification = bytearray(_NOTIFICATION.size)
    try:
        fcntl.ioctl(listener, _RECEIVE, notification)
    except FileNotFoundError:
        return None
    return _NOTIFICATION.unpack(notification)


def allow_call(listener: int, notification: int) -> bool:
    """Let a notified call run, and return False if it was interrupted meanwhile.

    Only in that case can its thread's id have passed to another thread, so that what we read is wrong.
    """
    try:
        fcntl.ioctl(listener, _SEND, _RESPONSE.pack(notification, 0, 0, _CONTINUE))
    except FileNotFoundError:
        return False
    return True


def read_memory(thread: int, address: int, size: int) -> bytes:
    _theirs[0], _theirs[1] = address, size
    count = _read_process(thread, _ours, _ONE, _theirs, _ONE, _ZERO)
    if count < 0:
        raise _last_error()
    return _view[:count].tobytes()


def read_string(thread: int, address: int) -> bytes:
    """Read a null-terminated string, such as a path, from a thread's memory."""
    text = b""
    while len(text) < _PATH_MAX:
        start = address + len(text)
        more, end, _ = read_memory(thread, start, min(256, _PAGE - start % _PAGE)).partition(b"\0")
        text += more
        if end:
            break
    return text


def open_folder(thread: int, path: bytes) -> int:
    """Open a folder under a thread's root. Links and `..` resolve as they do inside, never outside."""
    root = os.open(b"/proc/%d/root" % thread, os.O_PATH | os.O_DIRECTORY)
    try:
        for _ in range(_RETRIES):
            handle: int = _libc.syscall(_OPENAT2, root, path, _FOLDER_IN_ROOT, len(_FOLDER_IN_ROOT))
            if handle >= 0:
                return handle
            if ctypes.get_errno() != errno.EAGAIN:  # a rename elsewhere got in the way
                break
        raise _last_error()
    finally:
        os.close(root)


def is_past_its_call(thread: int) -> bool:
    """Whether a thread has finished the call that it was allowed to run.

    It can't sleep, stop or end before that call is over, so any of those states shows that it has.
    """
    try:
        return read_start(f"/proc/{thread}/stat", 512).rpartition(b")")[2][1:2] not in b"RD"
    except OSError:
        return True


def pid_in_sandbox(thread: int) -> int:
    """The id of a thread's process, as seen inside the sandbox."""
    status = read_start(f"/proc/{thread}/status", _LONGEST_STATUS)
    return int(status.partition(b"\nNStgid:")[2].partition(b"\n")[0].split()[-1])


def read_start(path: str, size: int) -> bytes:
    """Read the start of a file in three system calls, where a file object takes up to seven."""
    fd = open_to_read(path)
    try:
        return os.read(fd, size)
    finally:
        os.close(fd)


def open_to_read(path: str) -> int:
    """Open a file without waiting, since an agent's own lease on it would hold up every call."""
    return os.open(path, os.O_RDONLY | os.O_NONBLOCK)


def _last_error() -> OSError:
    number = ctypes.get_errno()
    return OSError(number, os.strerror(number))
