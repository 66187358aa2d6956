"""The supervisor's main loop. Its standard input is a socket, on which each command's listener arrives."""

import json
import os
import resource
import select
import signal
import socket
import sys
import time

from . import kernel
from .calls import CALLS
from .journal import Journal
from .watching import Command, Watcher

_SWEEP_SEC = 0.25


class Supervisor:
    """Waits on the seccomp listeners of all running commands, and has each notification answered."""

    def __init__(self, file: str, team_size: int, numbers: list[tuple[int, int, str]]) -> None:
        self._team_size = team_size
        self._journal = Journal(file, team_size)
        calls = {(architecture, number): CALLS[name] for architecture, number, name in numbers}
        self._watcher = Watcher(self._journal, calls)
        self._control = socket.socket(fileno=0)
        self._commands: dict[int, Command] = {}
        self._poll = select.epoll()
        self._poll.register(0, select.EPOLLIN)

    def serve(self) -> dict[str, int]:
        """Run until the engine closes the socket, then finish the file and return the counts."""
        next_sweep, is_open = 0.0, True
        while is_open:
            for fd, events in self._poll.poll(_SWEEP_SEC):
                if fd == 0:
                    is_open = self._add_command()
                elif events & select.EPOLLIN:
                    self._watcher.answer(fd, self._commands[fd])
                elif events & select.EPOLLHUP:
                    self._remove_command(fd)
            if (now := time.monotonic()) >= next_sweep:
                self._watcher.changes.sweep()
                self._journal.flush()
                ended = time.monotonic()
                next_sweep = ended + max(_SWEEP_SEC, 20 * (ended - now))
        self._watcher.changes.end_all()
        self._journal.close()
        return self._journal.counts

    def _add_command(self) -> bool:
        """Receive a new command's listener. Return False if the socket was closed instead."""
        message, listeners, _, _ = socket.recv_fds(self._control, 100, 1)
        if not message:
            return False
        if not listeners:
            sys.exit("it ran out of open files")
        self._commands[listeners[0]] = Command(*map(int, message.split()))
        self._journal.counts["commands"] += 1
        if self._team_size == 1:  # a team's commands would crowd onto our core, and leave others idle
            kernel.prefer_quick_wakes(listeners[0])
        self._poll.register(listeners[0], select.EPOLLIN)
        return True

    def _remove_command(self, listener: int) -> None:
        command = self._commands.pop(listener)
        self._poll.unregister(listener)
        os.close(listener)
        self._watcher.changes.command_ended(command.changed, command.agent, command.number)


def main() -> None:
    """Run the supervisor. It prints "ready" once it is, and its counts as JSON when it ends."""
    signal.signal(signal.SIGIO, signal.SIG_IGN)  # sent if a file is opened while we hold its lease
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    try:
        supervisor = Supervisor(*json.loads(sys.argv[1]))
        print("ready", flush=True)
        print(json.dumps(supervisor.serve()))
    except OSError as error:
        sys.exit(str(error))
