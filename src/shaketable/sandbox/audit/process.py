"""Start the audit's supervisor process, and end it."""

import asyncio
import json
import platform
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from shaketable.core.audit import AuditCounts
from shaketable.core.errors import AuditUnavailable, SandboxError
from shaketable.sandbox.audit.seccomp import audit_filter

_BOOT = (
    f"import sys; sys.path.append({str(Path(__file__).parent)!r}); from supervisor.main import main; main()"
)


class SeccompAudit:
    """The engine's handle on a running supervisor process."""

    def __init__(self, process: asyncio.subprocess.Process, control_socket: socket.socket) -> None:
        self.control_socket = control_socket  # the socket on which each command sends its seccomp listener
        self._process = process

    def check(self) -> None:
        """Raise `SandboxError` if the supervisor has ended.

        Audited calls fail without it, and such a failure must never be blamed on an agent.
        """
        with suppress(BlockingIOError):
            with suppress(ConnectionError):
                self.control_socket.recv(1, socket.MSG_DONTWAIT)
            raise SandboxError("the audit's supervisor ended by itself")

    async def close(self) -> AuditCounts:
        """Tell the supervisor to finish its file and exit, and return its counts."""
        with suppress(OSError):
            self.control_socket.shutdown(socket.SHUT_WR)
        counts, stderr = await self._process.communicate()
        if self._process.returncode:
            raise SandboxError(f"the audit failed: {stderr.decode(errors='replace').strip()[-500:]}")
        return AuditCounts.model_validate_json(counts)


@asynccontextmanager
async def open_audit(file: Path, team_size: int, with_checks: bool = False) -> AsyncIterator[SeccompAudit]:
    """Run a supervisor that writes one team's audit events to `file`.

    `with_checks` must be the same as in each sandbox's `attach_audit`.
    """
    if platform.system() != "Linux":
        raise AuditUnavailable("only Linux can tell whose command touched a file")
    file.parent.mkdir(exist_ok=True)
    numbers = audit_filter(with_checks).numbers
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours:
        with theirs:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-ISc", _BOOT, json.dumps([str(file), team_size, numbers])),
                stdin=theirs.fileno(),
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
                start_new_session=True,  # Ctrl-C is ours to handle
            )
        audit = SeccompAudit(process, ours)
        try:
            assert process.stdout
            if not await process.stdout.readline():
                await audit.close()
            yield audit
        finally:
            with suppress(OSError):
                ours.shutdown(socket.SHUT_WR)
            await process.wait()
