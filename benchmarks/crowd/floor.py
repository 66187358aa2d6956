"""The floor: a bare loop for each agent, and a process that spawns their commands.

It has no sandbox, record, budget or audit. Arguments: the model's address, agents, turns.
"""

import asyncio
import json
import os
import select
import socket
import sys
from collections.abc import Awaitable, Callable

import aiohttp


def spawn_commands(channel: socket.socket) -> None:
    poll, running, inbox = select.epoll(), {}, b""
    poll.register(channel, select.EPOLLIN)
    while True:
        for fd, _ in poll.poll():
            if fd in running:
                agent, pid, output = running[fd]
                if more := os.read(fd, 65536):
                    output += more
                    continue
                poll.unregister(fd)
                os.close(fd)
                del running[fd]
                os.waitpid(pid, 0)
                channel.sendall(json.dumps([agent, output.decode()]).encode() + b"\n")
                continue
            if not (more := channel.recv(65536)):
                return
            *lines, inbox = (inbox + more).split(b"\n")
            for agent, command in map(json.loads, lines):
                reader, writer = os.pipe()
                outputs = [(os.POSIX_SPAWN_DUP2, writer, 1), (os.POSIX_SPAWN_DUP2, writer, 2)]
                pid = os.posix_spawn("/bin/bash", ["bash", "-c", command], {}, file_actions=outputs)
                os.close(writer)
                running[reader] = agent, pid, bytearray()
                poll.register(reader, select.EPOLLIN)


async def run_with_spawner(channel: socket.socket, url: str, agents: int, turns: int) -> None:
    reader, writer = await asyncio.open_unix_connection(sock=channel)
    waiting: dict[int, asyncio.Future[str]] = {}

    async def deliver() -> None:
        async for line in reader:
            agent, output = json.loads(line)
            waiting.pop(agent).set_result(output)

    def run(agent: int, command: str) -> Awaitable[str]:
        waiting[agent] = output = asyncio.get_running_loop().create_future()
        writer.write(json.dumps([agent, command]).encode() + b"\n")
        return output

    delivering = asyncio.create_task(deliver())
    await run_agents(run, url, agents, turns)
    delivering.cancel()
    writer.close()


async def run_agents(run: Callable[[int, str], Awaitable[str]], url: str, agents: int, turns: int) -> None:
    """Take every agent's turns. `run` runs an agent's command, and gives its output."""

    async def work(agent: int, session: aiohttp.ClientSession) -> None:
        messages = [{"role": "user", "content": "Take notes."}]
        for _ in range(turns):
            async with session.post(f"{url}/chat/completions", json={"messages": messages}) as response:
                message = (await response.json())["choices"][0]["message"]
            (call,) = message["tool_calls"]
            output = await run(agent, json.loads(call["function"]["arguments"])["command"])
            messages += [message, {"role": "tool", "tool_call_id": call["id"], "content": output}]

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(work(agent, session) for agent in range(agents)))


if __name__ == "__main__":
    ours, theirs = socket.socketpair()
    if os.fork():
        theirs.close()
        asyncio.run(run_with_spawner(ours, sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
        os.wait()
    else:
        ours.close()
        spawn_commands(theirs)
