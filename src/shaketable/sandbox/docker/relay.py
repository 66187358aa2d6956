"""Serve a port inside a container's network, by way of the `docker` command's own streams.

The relay shares only the network with the agent, who can neither see nor kill it.
"""

import asyncio
import socket
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from shaketable.core.errors import SandboxError
from shaketable.sandbox.docker import multiplex
from shaketable.sandbox.docker.client import docker, end, spawn, uninterrupted
from shaketable.sandbox.docker.ownership import label_options

RELAY_IMAGE = "python:3-slim"


@asynccontextmanager
async def relaying(sandbox: str, container: str, serve: Callable[[], asyncio.Protocol]) -> AsyncIterator[int]:
    async def connect() -> multiplex.Streams:
        ours, theirs = socket.socketpair()
        await asyncio.get_running_loop().connect_accepted_socket(serve, theirs)
        return await asyncio.open_connection(sock=ours)

    name = f"{sandbox}-relay-{uuid.uuid4().hex[:8]}"
    options = ("--interactive", f"--name={name}", f"--network=container:{container}", *label_options(sandbox))
    confined = ("--cap-drop=ALL", "--read-only", "--user=65534", "--log-driver=none", "--memory=512m")
    program = ("python", "-Ic", Path(multiplex.__file__).read_text())
    await uninterrupted(docker("create", *options, *confined, RELAY_IMAGE, *program))
    process = await spawn("start", "--attach", "--interactive", name)
    assert process.stdin and process.stdout
    try:
        if not (port := (await process.stdout.readline()).strip()).isdigit():
            complaint = (await process.communicate(b""))[1].decode(errors="replace")
            raise SandboxError(f"The relay to the gateway did not start: {complaint[-1000:]}")
        carrying = asyncio.create_task(multiplex.Multiplexer(process.stdout, process.stdin).carry(connect))
        try:
            yield int(port)
            if carrying.done():  # or the agent would be blamed for it
                raise SandboxError("The relay to the gateway ended by itself.")
        finally:
            carrying.cancel()
            await asyncio.wait([carrying])
    finally:
        await uninterrupted(end(process))
