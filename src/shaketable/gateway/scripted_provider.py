"""The last stage, where a script stands in for a model."""

import asyncio
import copy

from shaketable.core.model import Model, Reply, Script
from shaketable.gateway.stage import Request
from shaketable.wire.dialects import DIALECTS


class ScriptedProvider:
    def __init__(self, model: Model, script: Script) -> None:
        self._model = model
        self._script = script

    async def __call__(self, request: Request) -> Reply:
        await asyncio.sleep(0)
        request.on_sent()
        message = self._script(copy.deepcopy(request.body["messages"]))
        message = message if isinstance(message, dict) else await message
        provider = "scripted" if self._model.scripted else "typed"
        body = {"model": self._model.id, "provider": provider, "choices": [{"message": message}]}
        return DIALECTS["openai-chat"].parse(body)
