"""Call the `docker` command."""

import asyncio
import os
import shutil
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from typing import IO, Any, TypeVar

from shaketable.core.errors import SandboxError

Result = TypeVar("Result")
_ANSWER_SEC = 30


def _program() -> str:
    if not (program := shutil.which("docker")):
        raise SandboxError("Docker is not installed.")
    return program


async def spawn(
    *arguments: str,
    stdin: int | IO[bytes] = asyncio.subprocess.PIPE,
    stdout: int | IO[bytes] = asyncio.subprocess.PIPE,
    stderr: int = asyncio.subprocess.PIPE,
    env: Mapping[str, str] | None = None,
) -> asyncio.subprocess.Process:
    return await asyncio.create_subprocess_exec(
        *(_program(), *arguments),
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        env=env,
        start_new_session=True,  # Ctrl-C is ours to handle
    )


async def end(process: asyncio.subprocess.Process) -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, 9)  # with its plugins
    if process.stdin:
        process.stdin.close()
    await process.communicate()


async def docker(
    *arguments: str,
    given: bytes | IO[bytes] = b"",
    into: IO[bytes] | None = None,
    env: Mapping[str, str] | None = None,
) -> bytes:
    """Its standard output, unless that goes `into` a file. A failure is a `SandboxError`."""
    pipe = asyncio.subprocess.PIPE
    process = await spawn(
        *arguments, stdin=pipe if isinstance(given, bytes) else given, stdout=into or pipe, env=env
    )
    try:
        output, complaint = await process.communicate(given if isinstance(given, bytes) else None)
    except BaseException:
        await end(process)
        raise
    if process.returncode:
        said = ((output or b"")[-1500:] + complaint[-3000:]).decode(errors="replace").strip()
        raise SandboxError(f"docker {arguments[0]} failed: {said}")
    return output or b""


async def words(*arguments: str) -> list[str]:
    return (await docker(*arguments)).decode().split()


async def as_root(container: str, script: str, *arguments: str, given: bytes = b"") -> bytes:
    options = ("--interactive", "--user", "0", "--workdir", "/")
    return await docker("exec", *options, container, "bash", "-c", script, "bash", *arguments, given=given)


async def engine() -> tuple[str, int]:
    """Its version and its cores."""
    _program()
    try:
        async with asyncio.timeout(_ANSWER_SEC):
            answer = await words("info", "--format", "{{.OSType}} {{.ServerVersion}} {{.NCPU}}")
    except (TimeoutError, SandboxError):
        answer = []
    if answer[:1] != ["linux"]:
        raise SandboxError("No Docker engine for Linux containers answers. `docker info` says why.")
    return answer[1], int(answer[2])


async def uninterrupted(work: Coroutine[Any, Any, Result]) -> Result:
    """A cancellation waits for it. The engine would finish making a thing that we no longer look for."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        while not task.done():
            with suppress(asyncio.CancelledError, SandboxError):
                await asyncio.shield(task)
        raise
