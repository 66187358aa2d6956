"""A model on loopback that answers in one second, always with one new command. It prints its port."""

import asyncio
import json
import socket
import time

from aiohttp import web

ANSWER_SEC = 1


class Model:
    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self.requests = self.at_once = self.peak = 0
        self.first_requests: list[float] = []

    async def answer(self, request: web.Request) -> web.Response:
        messages = (await request.json())["messages"]
        if not any(message["role"] == "assistant" for message in messages):
            self.first_requests.append(time.monotonic())
        self.requests = number = self.requests + 1
        self.at_once += 1
        self.peak = max(self.peak, self.at_once)
        await asyncio.sleep(ANSWER_SEC)
        self.at_once -= 1
        function = {"name": "bash", "arguments": json.dumps({"command": f"echo {number} > note-{number}"})}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
        return web.json_response(
            {
                "id": f"reply-{number}",
                "object": "chat.completion",
                "created": 0,
                "model": "loopback",
                "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}],
                "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110},
            }
        )

    async def counts(self, _: web.Request) -> web.Response:
        """Since they were last asked for."""
        firsts = self.first_requests or [0]
        counts = {"requests": self.requests, "peak": self.peak, "skew": max(firsts) - min(firsts)}
        self._reset()
        return web.json_response(counts)


if __name__ == "__main__":
    model, app = Model(), web.Application()
    app.add_routes([web.post("/v1/chat/completions", model.answer), web.get("/counts", model.counts)])
    listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
    print(listener.getsockname()[1], flush=True)
    web.run_app(app, sock=listener, backlog=4096, access_log=None, print=None)
