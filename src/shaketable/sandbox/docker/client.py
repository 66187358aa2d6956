"""Call the `docker` command."""

import asyncio
import os
import shutil
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from typing import IO, Any, TypeVar

from shaketable.core import running_time
from shaketable.core.errors import SandboxError

Result = TypeVar("Result")
_ANSWER_SEC = 30
_LESS_GARBAGE_COLLECTION = {"GOGC": "400"}  # which saves a quarter of the CPU that `docker` takes to start


async def spawn(
    *arguments: str,
    stdin: int | IO[bytes] = asyncio.subprocess.PIPE,
    stdout: int | IO[bytes] = asyncio.subprocess.PIPE,
    stderr: int = asyncio.subprocess.PIPE,
    env: Mapping[str, str] | None = None,
) -> asyncio.subprocess.Process:
    """Start `docker` with these arguments, without waiting for it."""
    return await asyncio.create_subprocess_exec(
        *(_program(), *arguments),
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        env={**_LESS_GARBAGE_COLLECTION, **os.environ} if env is None else env,
        start_new_session=True,  # so that Ctrl-C reaches only us
    )


async def end(process: asyncio.subprocess.Process) -> None:
    """Kill a process that `spawn` started, if it still runs, and wait for it."""
    if process.returncode is None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, 9)  # the whole group, so that its plugins end too
    if process.stdin:
        process.stdin.close()
    await process.communicate()


async def docker(
    *arguments: str,
    given: bytes | IO[bytes] = b"",
    into: IO[bytes] | None = None,
    env: Mapping[str, str] | None = None,
) -> bytes:
    """Run `docker` to its end, with `given` as its input. A failure raises `SandboxError`.

    Its standard output is returned, unless that goes `into` a file.
    """
    pipe = asyncio.subprocess.PIPE
    process = await spawn(
        *arguments, stdin=pipe if isinstance(given, bytes) else given, stdout=into or pipe, env=env
    )
    try:
        output, stderr = await process.communicate(given if isinstance(given, bytes) else None)
    except BaseException:
        await end(process)
        raise
    if process.returncode:
        message = ((output or b"")[-1500:] + stderr[-3000:]).decode(errors="replace").strip()
        raise SandboxError(f"docker {arguments[0]} failed: {message}")
    return output or b""


async def docker_words(*arguments: str) -> list[str]:
    """Run `docker`, and split its output at whitespace."""
    return (await docker(*arguments)).decode().split()


async def as_root(container: str, script: str, *arguments: str, given: bytes = b"") -> bytes:
    """Run a bash script in a container as root, and return its output."""
    return await docker(*root_shell(container, script, *arguments), given=given)


def root_shell(container: str, script: str, *arguments: str) -> list[str]:
    """The arguments of `docker` that run a bash script in a container, as root."""
    options = ("--interactive", "--user=0", "--workdir=/")
    return ["exec", *options, container, "bash", "-c", script, "bash", *arguments]


async def engine_info() -> tuple[str, int]:
    """The engine's version and its number of cores. If no engine answers, `SandboxError` is raised."""
    _program()
    try:
        async with running_time.timeout(_ANSWER_SEC):
            answer = await docker_words("info", "--format", "{{.OSType}} {{.ServerVersion}} {{.NCPU}}")
    except (TimeoutError, SandboxError):
        answer = []
    if answer[:1] != ["linux"]:
        raise SandboxError("No Docker engine for Linux containers answers. `docker info` says why.")
    return answer[1], int(answer[2])


async def uninterrupted(work: Coroutine[Any, Any, Result]) -> Result:
    """Await `work`, and put off any cancellation until it is done.

    Otherwise the engine could finish making a container or the like after we had cleaned up.
    """
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        while not task.done():
            with suppress(asyncio.CancelledError, SandboxError):
                await asyncio.shield(task)
        raise


def _program() -> str:
    if not (program := shutil.which("docker")):
        raise SandboxError("Docker is not installed.")
    return program
