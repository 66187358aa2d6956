"""Run one command in a container, which need have no more than bash and coreutils."""

import asyncio
import re
import secrets
import shlex
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from shaketable.core import running_time
from shaketable.core.errors import SandboxError
from shaketable.sandbox.backend import LONGEST_ARGUMENT, BoundedOutput
from shaketable.sandbox.docker.client import end, spawn, uninterrupted

KILLED = 137  # the exit status after SIGKILL
_KILL_SEC = 10
_LONGEST_END_MARKER = 80
_KEPT_ERROR_BYTES = 1500
_BOOT = 'IFS= read -rd "" __; eval "$__"'  # the rest comes on standard input, where `ps` can't show it
# Docker can't end a command. So a watcher ends the session when our end of standard input closes.
# The second `cat` takes the later output of background processes, which would otherwise die of SIGPIPE.
_SCRIPT = """echo {mark}
exec 2>/dev/null 4<&0 </dev/null
cd {folder}
{{
  read -ru 4
  for file in /proc/[0-9]*/stat; do
    read -r line <"$file" && set -- ${{line##*) }} && [ "$4" = $$ ] && [ "$3" != $$ ] && kill -9 -- "-$3"
  done
  kill -9 0
}} >/dev/null &
__watcher=$!
exec 4<&- > >(cat; exec cat >/dev/null)
(export -- {variables} >/dev/null; exec -a bash "$BASH" -c {command} 2>&1)
__status=$? __kills=0
kill -9 $__watcher; wait $__watcher
for __ in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
  while read -r __key __count; do [ "$__key" = oom_kill ] && __kills=$__count; done <"$__"
done
echo {mark} $__status $__kills
exit $__status
"""


@dataclass
class ExecResult:
    """What came of one `docker exec`."""

    output: str = ""
    exit_code: int = KILLED
    began: bool = False  # its shell started
    finished: bool = False  # its shell survived to print the exit status
    timed_out: bool = False
    memory_kills: int = 0  # processes killed for memory since the container started


@asynccontextmanager
async def waiting_shell(container: str, user: str) -> AsyncIterator[asyncio.subprocess.Process]:
    """Start a shell in a container, which waits until `execute` gives it its one command."""
    options = ("--interactive", "--workdir=/", *([f"--user={user}"] if user else []))
    process = await spawn("exec", *options, container, "bash", "-c", _BOOT, stderr=asyncio.subprocess.STDOUT)
    try:
        yield process
    finally:
        await uninterrupted(end(process))


async def prepare(process: asyncio.subprocess.Process, script: str, *arguments: str) -> None:
    """Run a script in a waiting shell, which then goes on waiting. A failure raises `SandboxError`."""
    assert process.stdin and process.stdout
    mark = secrets.token_hex(16)
    in_a_subshell = f"(set -- {shlex.join(arguments)}\n{script}\n) </dev/null 2>&1"
    process.stdin.write(f"{in_a_subshell}; echo {mark} $?; {_BOOT}\0".encode())
    printed = b""
    while not (ended := re.search(mark.encode() + rb" (\d+)\n", printed)):
        if not (more := await process.stdout.read(_KEPT_ERROR_BYTES)):
            break
        printed = printed[-_KEPT_ERROR_BYTES:] + more
    if not ended or int(ended[1]):
        problem = printed[: ended.start() if ended else None].decode(errors="replace").strip()
        raise SandboxError(f"docker exec failed: {problem}")


async def execute(
    process: asyncio.subprocess.Process, command: str, env: Mapping[str, str], folder: str, timeout_sec: float
) -> ExecResult:
    """Run a command in `folder`, and kill its processes if it runs out of time or is cancelled."""
    if "\0" in command:
        return ExecResult("bash: embedded null byte\n", 127, began=True, finished=True)
    mark, quoted = secrets.token_hex(16), shlex.quote(command)
    if len(command.encode(errors="replace")) > LONGEST_ARGUMENT:
        quoted = shlex.quote('eval "$(cat)" </dev/null') + f" <<<{quoted}"
    variables = shlex.join(f"{name}={value}" for name, value in env.items())
    script = _SCRIPT.format(mark=mark, folder=shlex.quote(folder), variables=variables, command=quoted)
    assert process.stdin
    process.stdin.write(script.encode(errors="replace") + b"\0")
    result, output, began = ExecResult(), BoundedOutput(), asyncio.Event()
    reading = asyncio.create_task(_read(process, mark.encode(), result, output, began))
    try:
        await began.wait()  # the engine's delay is no part of the command's time
        with suppress(TimeoutError):
            async with running_time.timeout(timeout_sec):
                await asyncio.wait([reading])
        result.timed_out = not reading.done()
    finally:
        await uninterrupted(_end_command(process, reading))
    result.output, result.exit_code = output.text(), KILLED if result.timed_out else result.exit_code
    return result


async def _end_command(process: asyncio.subprocess.Process, reading: asyncio.Task[None]) -> None:
    assert process.stdin
    process.stdin.close()
    with suppress(TimeoutError):
        await asyncio.wait_for(reading, _KILL_SEC)


async def _read(
    process: asyncio.subprocess.Process,
    mark: bytes,
    result: ExecResult,
    output: BoundedOutput,
    began: asyncio.Event,
) -> None:
    """Read the command's output into `output`, and the script's start and end markers into `result`."""
    assert process.stdout
    end_marker, pending = re.compile(mark + rb" (\d{1,3}) (\d{1,18})\n"), b""
    try:
        while chunk := await process.stdout.read(1 << 16):
            pending += chunk
            if not result.began and mark + b"\n" in pending:
                result.began, pending = True, pending.partition(mark + b"\n")[2]
                began.set()
            if found := end_marker.search(pending):
                result.finished, result.exit_code, result.memory_kills = True, int(found[1]), int(found[2])
                pending = pending[: found.start()]
                return
            output.add(pending[:-_LONGEST_END_MARKER])
            pending = pending[-_LONGEST_END_MARKER:]
        result.exit_code = await process.wait()
    finally:
        output.add(pending)
        began.set()
