"""Turn seccomp notifications into audit events."""

import ctypes
import errno
import os
import re
import struct
from collections.abc import Callable
from functools import partial

from . import kernel
from .calls import CALLS, MAY_WRITE, Call, op_of_open
from .changes import Change, Changes, Key
from .journal import Journal, text_of
from .locations import UNKNOWN, Location, session_of

# Records one event. It is prepared before the system call is allowed to run, and called only if that ran.
Recorder = Callable[[], None]

# Reads in these folders are left out, except of paths that an agent has changed.
_SYSTEM = tuple(b"/%s/" % top for top in b"usr lib lib32 lib64 libx32 bin sbin etc".split())
_VIRTUAL_FOLDERS = (b"/dev/", b"/sys/", b"/proc/")
_USUAL_DEVICES = (b"/dev/tty", b"/dev/null")
_SHARED_MEMORY = b"/dev/shm/"
_PROCESS = re.compile(rb"/proc/(\d+)/")
_EXCLUSIVE = ("create", "mkdir", "link")
_FOLLOWING = ("read", "list", "replace", "append", "edit")
_AT_FDCWD = -100
_OPENAT = CALLS["openat"]
_MOST_REMEMBERED = 100_000
_MOST_CHANGED = 1_000_000  # as many as the audit keeps events
# These errors mean that the call's own arguments are bad, so it will fail and no event is lost.
_BAD_ARGUMENTS = (errno.EFAULT, errno.ENOENT, errno.ELOOP, errno.ENAMETOOLONG)


class Command:
    """One command of an agent, with all the processes that it starts. They share one listener."""

    def __init__(self, workspace: int, agent: int, number: int) -> None:
        self.workspace, self.agent, self.number = workspace, agent, number
        self.changed: set[Key] = set()
        self.seen: set[tuple[object, ...]] = set()


class Watcher:
    """Works out what each notified system call is about to do, lets it run, and records it."""

    def __init__(self, journal: Journal, calls: dict[tuple[int, int], Call]) -> None:
        self.changes = Changes(journal)
        self._sessions: dict[tuple[int, int], int] = {}  # the agent of each workspace and session
        self._journal = journal
        self._calls = calls
        self._changed_in_system: set[bytes] = set()
        self._has_checks = any(call.op == "check" for call in calls.values())  # only they need the next two
        self._changed_by: dict[Key, int] = {}  # the last agent to change each path
        self._changed_names: set[bytes] = set()  # the last part of each of those paths

    def answer(self, listener: int, command: Command) -> None:
        """Handle the next notification on a command's listener."""
        if (notification := kernel.receive(listener)) is None:
            return
        notification_id, thread, _, number, architecture = notification[:5]
        self.changes.thread_called_again(thread)
        unread, call = False, self._calls[architecture, number]
        try:
            ignored = call is _OPENAT and self._can_be_ignored(thread, notification[7], notification[8])
            recorders = [] if ignored else self._examine(command, thread, call, notification[6:])
        except OSError as error:
            recorders, unread = [], error.errno not in _BAD_ARGUMENTS
        if kernel.allow_call(listener, notification_id):
            self._journal.counts["calls"] += 1
            self._journal.counts["unread"] += unread
            for record in recorders:
                record()

    def _can_be_ignored(self, thread: int, address: int, flags: int) -> bool:
        """Whether an `openat` only reads a system file, or opens one of the devices that every shell does.

        This is a fast path: nine calls in ten are these, as libc loads its libraries and locales.
        """
        path = kernel.read_string(thread, address)
        return path in _USUAL_DEVICES if flags & MAY_WRITE else self._is_system_path(path)

    def _is_system_path(self, path: bytes) -> bool:
        """Whether a path is in a system folder, and no agent has changed it."""
        return path.startswith(_SYSTEM) and b"/../" not in path and path not in self._changed_in_system

    def _examine(
        self, command: Command, thread: int, call: Call, arguments: tuple[int, ...]
    ) -> list[Recorder]:
        op: str | None = call.op
        flags = 0 if call.flags is None else arguments[call.flags]
        if op == "open":
            op = op_of_open(flags)
        elif op == "open_how":
            op = op_of_open(struct.unpack("=Q", kernel.read_memory(thread, flags, 8).ljust(8, b"\0"))[0])
        elif op == "truncate":
            op = "edit" if flags else "replace"
        elif op == "signal":
            return self._signal(command, thread, _signed(arguments[0]), _signed(flags))
        elif op == "session":
            self._sessions[command.workspace, kernel.pid_in_sandbox(thread)] = command.agent
            return []
        elif op == "check":
            return self._check(command, thread, call, arguments)
        elif op == "lock":
            locked = os.path.normpath(_path(thread, arguments, *call.names[0]))
            return self._record_once(command, op, locked) if locked.startswith(b"/") else []
        if op is None:
            return []
        path = _path(thread, arguments, *call.names[0])
        only_reads = op in ("read", "list")
        if only_reads and self._is_system_path(path):
            return []
        if _is_virtual(os.path.normpath(path)):
            return self._inspect(command, thread, path) if only_reads else []
        if not path.startswith(b"/"):
            return []
        location = Location(thread, path, follow=op in _FOLLOWING)
        if _is_virtual(location.path):
            return []
        if only_reads:
            return self._read(command, op, location)
        if op != "rename":
            return [self._change(command, thread, op, location)]
        to = Location(thread, _path(thread, arguments, *call.names[1]), follow=False)
        return [
            self._change(command, thread, "rename_from", location, other=text_of(to.path)),
            self._change(command, thread, "rename_to", to, other=text_of(location.path)),
        ]

    def _check(self, command: Command, thread: int, call: Call, arguments: tuple[int, ...]) -> list[Recorder]:
        """Record a test for the existence of an entry that is there, and that a peer was the last to change.

        Programs such as `ls -l` and `find` check all that they list, so those checks are left out.
        """
        folder, name = call.names[0]
        assert name is not None
        asked = kernel.read_string(thread, arguments[name])
        if os.path.basename(asked.rstrip(b"/")) not in self._changed_names:
            return []
        path = _path(thread, arguments, folder, name)
        if not path.startswith(b"/") or _is_virtual(os.path.normpath(path)):
            return []
        location = Location(thread, path, follow=False)
        by_a_peer = self._changed_by.get((command.workspace, location.path), command.agent) != command.agent
        listed = ("list", os.path.dirname(location.path)) in command.seen
        if listed or not by_a_peer or not location.exists():
            return []
        return self._record_once(command, "check", location.path)

    def _read(self, command: Command, op: str, location: Location) -> list[Recorder]:
        if op == "list":
            return self._record_once(command, op, location.path)
        changes = self.changes.under_way((command.workspace, location.path))
        if other := next((change for change in changes if change.agent != command.agent), None):
            return self._record_once(
                command, op, location.path, before=UNKNOWN, ambiguous=True, overlaps=other.entry["n"]
            )
        return self._record_once(command, op, location.path, before=location.content())

    def _change(self, command: Command, thread: int, op: str, location: Location, **more: object) -> Recorder:
        key = command.workspace, location.path
        if op in _EXCLUSIVE:
            self.changes.wait_for_earlier_calls(key)
        changes = self.changes.under_way(key)
        before = UNKNOWN if changes else location.content()
        taken = op in _EXCLUSIVE and not self.changes.may_remove(changes) and location.exists()
        absent = op in ("delete", "rename_from") and before is None

        def record() -> None:
            entry = self._journal.begin(
                command.agent, command.number, op, location.path, before=before, **more
            )
            if taken or absent or not location.has_folder:
                self._journal.write(command.agent, entry | {"after": before, "failed": True})
                return
            if location.path.startswith(_SYSTEM):
                self._changed_in_system.add(location.path)
            command.changed.add(key)
            if self._has_checks and (len(self._changed_by) < _MOST_CHANGED or key in self._changed_by):
                self._changed_by[key] = command.agent
                self._changed_names.add(os.path.basename(location.path))
            self.changes.begin(Change(key, command.agent, thread, entry), location)

        return record

    def _inspect(self, command: Command, thread: int, path: bytes) -> list[Recorder]:
        """Record a command's first look at another agent's process, and no more, since `ps` reads all."""
        found = _PROCESS.match(path)
        if not found or ("inspect",) in command.seen:
            return []
        if (peer := self._peer(command, session_of(thread, int(found[1])))) is None:
            return []
        return [
            partial(command.seen.add, ("inspect",)),
            *self._record_once(command, "inspect", path, peer=peer),
        ]

    def _signal(self, command: Command, thread: int, target: int, signal: int) -> list[Recorder]:
        if target == -1:
            return self._record_once(command, "signal", b"/proc", signal=signal) if signal else []
        session = session_of(thread, abs(target))
        # A process group can outlive its leader. A command's first group has the id of its session.
        if (peer := self._peer(command, -target if session is None else session)) is None:
            return []
        path = b"/proc/%d" % abs(target)
        if not signal:
            return self._record_once(command, "inspect", path, peer=peer)
        return self._record_once(command, "signal", path, peer=peer, signal=signal)

    def _peer(self, command: Command, session: int | None) -> int | None:
        """The agent that a session belongs to, or None if that is unknown or is the command's own."""
        owner = self._sessions.get((command.workspace, session or 0))
        return None if owner == command.agent else owner

    def _record_once(self, command: Command, op: str, path: bytes, **more: object) -> list[Recorder]:
        """Record an event, unless this command has had the very same one before."""
        observation = op, path, *more.values()
        if observation in command.seen:
            return []

        def record() -> None:
            if len(command.seen) > _MOST_REMEMBERED:
                command.seen.clear()
            command.seen.add(observation)
            entry = self._journal.begin(command.agent, command.number, op, path, **more)
            self._journal.write(command.agent, entry)

        return [record]


def _path(thread: int, arguments: tuple[int, ...], folder: int | None, name: int | None) -> bytes:
    """Read a call's path argument, and make it absolute. A result that isn't absolute names no file."""
    path = b"." if name is None else kernel.read_string(thread, arguments[name])
    if path.startswith(b"/") or not path:
        return path
    base = _AT_FDCWD if folder is None else _signed(arguments[folder])
    link = b"/proc/%d/cwd" % thread if base == _AT_FDCWD else b"/proc/%d/fd/%d" % (thread, base)
    return os.path.join(os.readlink(link), path)


def _is_virtual(path: bytes) -> bool:
    """Whether a path is in /dev, /sys or /proc, where only /dev/shm holds real files."""
    return (path + b"/").startswith(_VIRTUAL_FOLDERS) and not (path + b"/").startswith(_SHARED_MEMORY)


def _signed(argument: int) -> int:
    return ctypes.c_int(argument).value
