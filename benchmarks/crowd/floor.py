"""The floor: a bare loop for each agent, and a process that spawns their commands.

It has no sandbox, record, budget or audit. Arguments: the model's address, agents, turns.
"""

import asyncio
import json
import os
import select
import socket
import sys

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


async def run_agents(channel: socket.socket, url: str, agents: int, turns: int) -> None:
    reader, writer = await asyncio.open_unix_connection(sock=channel)
    waiting: dict[int, asyncio.Future[str]] = {}

    async def deliver() -> None:
        async for line in reader:
            agent, output = json.loads(line)
            waiting.pop(agent).set_result(output)

    async def work(agent: int, session: aiohttp.ClientSession) -> None:
        messages = [{"role": "user", "content": "Take notes."}]
        for _ in range(turns):
            async with session.post(f"{url}/chat/completions", json={"messages": messages}) as response:
                message = (await response.json())["choices"][0]["message"]
            (call,) = message["tool_calls"]
            waiting[agent] = output = asyncio.get_running_loop().create_future()
            command = json.loads(call["function"]["arguments"])["command"]
            writer.write(json.dumps([agent, command]).encode() + b"\n")
            messages += [message, {"role": "tool", "tool_call_id": call["id"], "content": await output}]

    delivering = asyncio.create_task(deliver())
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(work(agent, session) for agent in range(agents)))
    delivering.cancel()
    writer.close()


if __name__ == "__main__":
    ours, theirs = socket.socketpair()
    if os.fork():
        theirs.close()
        asyncio.run(run_agents(ours, sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
        os.wait()
    else:
        ours.close()
        spawn_commands(theirs)
