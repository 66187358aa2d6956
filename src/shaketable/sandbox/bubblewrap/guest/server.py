"""The loop of process 1: take requests on standard input, run commands, and reap every orphan."""

import _signal  # type: ignore[import-not-found]
import marshal
import os
import resource
import select
import sys
import time

from . import census, command, handover, links, linux, rootfs, watchdog
from .command import Command
from .protocol import ANSWER, FAILED, KILLED_FOR_TIMEOUT, REQUEST
from .spawning import OPEN_FILES
from .tap import Tap

_HOST = 0
_CHUNK = 1 << 20  # the most that a pipe can hold, so one read empties it
_PATROL_SEC = 0.1
_MANY_QUEUED, _GATHER_SEC = 100, 0.1  # this many commands take longer than this to start
_CANNOT_RUN = 126


class Server:
    """Serves the host's requests. Each names a public method, which answers with `_answer`."""

    def __init__(self) -> None:
        self._poll = select.epoll()
        self._inbox = bytearray()
        self._outbox = bytearray()
        self._next_sending = 0.0
        self._queue: dict[int, dict[str, object]] = {}  # commands that have yet to start, by request
        self._commands: dict[int, tuple[Command, int]] = {}  # by pid, with its pipe
        self._pipes: dict[int, Command | None] = {}  # None once only background processes hold it
        self._abandoned: set[int] = set()  # requests whose commands are about to be killed
        self._store = self._way_out = -1
        self._memory_bytes = self._processes = 0
        self._next_patrol = float("inf")
        self._tap: Tap | None = None
        self._stopped_before_pause: set[int] | None = None  # None unless paused
        self._is_empty = True

    def serve(self) -> None:
        linux.die_with_host()
        # Each running command takes one of our descriptors, and a team runs a thousand at once.
        resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES[1],) * 2)
        children, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        _signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        _signal.signal(_signal.SIGCHLD, lambda *_: None)
        # Process 1 gets no signal from inside that it has no handler for.
        _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
        self._poll.register(_HOST, select.EPOLLIN)
        self._poll.register(children, select.EPOLLIN)
        while True:
            due = bool(self._queue) and self._stopped_before_pause is None
            ready = [
                fd for fd, _ in self._poll.poll(0 if due else None if self._is_empty else _PATROL_SEC / 2)
            ]
            for fd in ready:
                if fd in self._pipes:
                    self._read_output(fd)
            if children in ready:
                os.read(children, 4096)
                self._reap()
            if _HOST in ready:
                self._read_requests()
                self._kill_abandoned()
            # One at a time, so that a thousand queued ones hold up no answer and no other request.
            if self._queue and self._stopped_before_pause is None:
                request = next(iter(self._queue))
                self._carry_out(request, "run", self._queue.pop(request))
            self._enforce_limits()
            self._send_answers()

    def _read_requests(self) -> None:
        data = os.read(_HOST, 65536)
        if not data:
            os._exit(0)  # the host is gone, and our end takes every process with it
        self._inbox += data
        while len(self._inbox) >= REQUEST.size:
            end = REQUEST.size + REQUEST.unpack_from(self._inbox)[0]
            if len(self._inbox) < end:
                return
            request, operation, arguments = marshal.loads(self._inbox[REQUEST.size : end])
            del self._inbox[:end]
            if operation == "run":
                self._queue[request] = arguments
            else:
                self._carry_out(request, operation, arguments)

    def _carry_out(self, request: int, operation: str, arguments: dict[str, object]) -> None:
        if operation != "run":
            self._next_sending = 0  # only the answers of commands may wait
        if operation != "abandon":
            self._kill_abandoned()
        try:
            getattr(self, operation)(request, **arguments)
        except OSError as error:
            self._answer(request, reason=FAILED, data=str(error).encode(errors="replace"))

    def tmpfs(self, request: int, megabytes: int, inodes: int) -> None:
        """Make a tmpfs, and answer with its descriptor."""
        self._answer(request, linux.new_tmpfs(megabytes, inodes))

    def enter(
        self,
        request: int,
        store: int,
        layers: list[str],
        system: dict[str, list[str]],
        hidden: list[str],
        memory_mb: int,
        processes: int,
        way_out: int,
    ) -> None:
        """Move into the task's root and set the limits. `way_out` is the socket for passing descriptors."""
        for name in os.listdir("/proc/self/fd"):  # bubblewrap leaves us some of its own, too
            if int(name) > 2 and os.path.exists(f"/proc/self/fd/{name}"):
                os.set_inheritable(int(name), False)
        self._way_out = way_out
        os.umask(0o022)
        os.mkdir(rootfs.STORE)
        linux.attach(store, rootfs.STORE)
        rootfs.enter(layers, system, hidden, processes)
        command.limit_commands(processes)
        sys.meta_path.clear()  # from here on, any module on disk could be the agent's
        self._store, self._memory_bytes, self._processes = store, memory_mb << 20, processes
        self._next_patrol = time.monotonic() + _PATROL_SEC
        self._answer(request)

    def run(
        self,
        request: int,
        argv: list[bytes],
        env: dict[bytes, bytes],
        cwd: str,
        stdin: bytes,
        private: dict[str, int],
        timeout: float,
        keep: int,
        label: bytes,
    ) -> None:
        """Start a command. The answer is sent when it ends."""
        audit = (self._tap, label) if self._tap and label else None
        self._is_empty = False
        try:
            pid, pipe = command.start(argv, env, cwd, stdin, private, audit)
        except (OSError, ValueError) as error:
            # If the agent has used up the processes or removed bash, that is a result and no fault of ours.
            text = f"fork: {error.strerror}" if isinstance(error, BlockingIOError) else str(error)
            self._answer(request, _CANNOT_RUN, data=b"%s: %s\n" % (argv[0], text.encode(errors="replace")))
            return
        self._pipes[pipe] = started = Command(request, timeout, keep)
        self._commands[pid] = started, pipe
        self._poll.register(pipe, select.EPOLLIN)

    def socket(self, request: int) -> None:
        """Send the host a new socket on the sandbox's network."""
        handover.hand_over(self._way_out, handover.new_socket())
        self._answer(request)

    def file(self, request: int, path: str) -> None:
        """Send the host an O_PATH descriptor of a path."""
        handover.hand_over(self._way_out, os.open(path, os.O_PATH))
        self._answer(request)

    def tap(self, request: int, program: bytes, installing_call: int) -> None:
        """Audit later commands, through the supervisor's socket that the host has just sent."""
        tap = Tap(handover.take_in(self._way_out), program, installing_call)
        tap.rehearse()
        self._tap = tap
        self._answer(request)

    def resource_usage(self, request: int) -> None:
        self._answer(request, data=census.resource_usage())

    def pause(self, request: int) -> None:
        self._stopped_before_pause = census.pause()
        self._answer(request)

    def resume(self, request: int) -> None:
        census.resume(self._stopped_before_pause or set())
        self._stopped_before_pause = None
        self._answer(request)

    def abandon(self, request: int, abandoned: int) -> None:
        """Drop or kill the command of an earlier request. This request gets no answer."""
        if self._queue.pop(abandoned, None) is None:
            self._abandoned.add(abandoned)

    def kill_background(self, request: int) -> None:
        """Kill every other process and reap it. No command may be running."""
        watchdog.kill(-1)
        try:
            while True:
                os.wait()
        except ChildProcessError:
            self._answer(request)

    def remove_links(self, request: int, protected: list[str], trusted: dict[str, str]) -> None:
        removed = links.remove_links_into(self._store, protected, trusted)
        self._answer(request, data=b"\0".join(os.fsencode(link) for link in removed[:100]))

    def place_link(self, request: int, path: str, target: str) -> None:
        links.place_link(path, target)
        self._answer(request)

    def _kill_abandoned(self) -> None:
        """Kill the abandoned commands together, since each kill has to look at every process."""
        if not self._abandoned:
            return
        abandoned, self._abandoned = self._abandoned, set()
        if leaders := {pid for pid, (running, _) in self._commands.items() if running.request in abandoned}:
            watchdog.kill_sessions(leaders)

    def _read_output(self, pipe: int) -> None:
        try:
            data = os.read(pipe, _CHUNK)
        except BlockingIOError:
            return
        if not data:
            self._poll.unregister(pipe)
            os.close(pipe)
            del self._pipes[pipe]
        elif owner := self._pipes[pipe]:
            owner.take(data)

    def _reap(self) -> None:
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                self._is_empty = True  # a thousand idle sandboxes must not keep the machine busy
                return
            if not pid:
                return
            if pid in self._commands:
                self._finish(*self._commands.pop(pid), os.waitstatus_to_exitcode(status))

    def _finish(self, ended: Command, pipe: int, code: int) -> None:
        """Answer for a command whose shell has ended, even if other processes still hold its pipe."""
        if self._pipes.get(pipe) is ended:
            self._read_output(pipe)
            if pipe in self._pipes:
                self._pipes[pipe] = None
        ran_ms = min(int((time.monotonic() - ended.started) * 1000), 2**32 - 1)
        code = code if code >= 0 else 128 - code
        self._answer(ended.request, code, ended.killed_for, ended.total, ended.kept(), ran_ms)

    def _enforce_limits(self) -> None:
        now = time.monotonic()
        if now < self._next_patrol:
            return
        killed = watchdog.patrol(self._memory_bytes, self._processes)
        if late := {pid for pid, (running, _) in self._commands.items() if now >= running.deadline}:
            watchdog.kill_sessions(late)
            killed |= dict.fromkeys(late, KILLED_FOR_TIMEOUT)
        for pid, (running, _) in self._commands.items():
            running.killed_for = killed.get(pid, running.killed_for)
        # With thousands of processes, looking must not crowd out the work.
        finished = time.monotonic()
        self._next_patrol = finished + min(1.0, max(_PATROL_SEC, 20 * (finished - now)))

    def _answer(
        self,
        request: int,
        number: int = 0,
        reason: int = 0,
        total: int = 0,
        data: bytes = b"",
        ran_ms: int = 0,
    ) -> None:
        self._outbox += ANSWER.pack(request, number, reason, total, ran_ms, len(data)) + data

    def _send_answers(self) -> None:
        """Send the answers so far, unless many commands are waiting to start.

        Then an agent's next command would only join that queue, and the host needs less CPU for answers that
        come together. The delay is recorded as part of the agent's wait for a shell.
        """
        is_busy = len(self._queue) >= _MANY_QUEUED and self._stopped_before_pause is None
        if is_busy and len(self._outbox) < _CHUNK and time.monotonic() < self._next_sending:
            return
        while self._outbox:
            del self._outbox[: os.write(_HOST, self._outbox)]
        self._next_sending = time.monotonic() + _GATHER_SEC
