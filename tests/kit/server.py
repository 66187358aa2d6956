"""A real HTTP server on loopback that plays a scripted model, and keeps what it was sent."""

import asyncio
import inspect
import json
import threading

from aiohttp import web


def results_in(body):
    return [message["content"] for message in body["messages"] if message["role"] == "tool"]


def bash(*commands, first_id=0):
    calls = [
        {
            "id": f"call_{n}",
            "type": "function",
            "function": {"name": "bash", "arguments": json.dumps({"command": c})},
        }
        for n, c in enumerate(commands, start=first_id)
    ]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def say(text):
    return {"role": "assistant", "content": text}


def completion(message, finish_reason="stop"):
    return {
        "model": "served-model",
        "provider": "loopback",
        "choices": [{"message": message, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10},
    }


def running(*commands):
    """A model that runs these commands, one to a turn, whatever comes back."""

    def model(body):
        done = len(results_in(body))
        return bash(commands[done], first_id=done) if done < len(commands) else say("Done.")

    return model


class ModelServer:
    """`model` takes a request's body, and gives a message, a whole body or an aiohttp response."""

    def __init__(self):
        self.model = running("echo 42 > /app/answer")
        self.requests = []
        self.headers = []

    def table(self, extra="", name="local"):
        prices = "input_usd_per_mtok = 0\noutput_usd_per_mtok = 0"
        return f'\n[models.{name}]\nbase_url = "{self.url}"\nid = "asked-model"\n{prices}\n{extra}\n'

    def last_results(self):
        """Each tool result of the latest request, as the model saw it."""
        return results_in(self.requests[-1])

    async def _answer(self, request):
        body = await request.json()
        self.requests.append(body)
        self.headers.append(request.headers)
        answer = self.model(body)
        answer = await answer if inspect.isawaitable(answer) else answer
        if isinstance(answer, web.StreamResponse):
            return answer
        return web.json_response(completion(answer) if "role" in answer else answer)

    async def _start(self):
        app = web.Application(client_max_size=1 << 28)
        app.router.add_post("/v1/chat/completions", self._answer)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
