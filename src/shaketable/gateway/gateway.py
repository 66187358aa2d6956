"""Put the stages together: faults, text protocol, record, retries, provider."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

from shaketable.core.agent import Line
from shaketable.core.clock import Clock
from shaketable.core.errors import ShaketableError
from shaketable.core.events import Emit
from shaketable.core.model import Model, Script
from shaketable.faults.schedule import Schedule
from shaketable.gateway.fault_stage import FaultStage
from shaketable.gateway.providers import HttpProvider, ScriptedProvider, open_session
from shaketable.gateway.record_stage import RecordStage
from shaketable.gateway.retry_stage import RetryStage
from shaketable.gateway.stage import Send
from shaketable.gateway.text_stage import TextStage
from shaketable.wire.dialects import DIALECTS


class Gateway:
    def __init__(self, providers: Mapping[Model, Send]) -> None:
        self._providers = providers

    def line(self, model: Model, schedule: Schedule, clock: Clock, emit: Emit) -> Line:
        dialect, agent = DIALECTS[model.api], schedule.agent
        send: Send = RecordStage(RetryStage(self._providers[model], clock, agent, emit), dialect, agent, emit)
        return FaultStage(TextStage(send) if model.tool_calls == "text" else send, dialect, schedule, emit)


@asynccontextmanager
async def open_gateway(models: Mapping[str, Model], scripts: Mapping[str, Script]) -> AsyncIterator[Gateway]:
    async with AsyncExitStack() as sessions:
        providers: dict[Model, Send] = {}
        for name, model in models.items():
            if model.scripted:
                providers[model] = ScriptedProvider(model, scripts[model.id])
            else:
                key = read_key(name, model)
                providers[model] = HttpProvider(
                    await sessions.enter_async_context(open_session(model)), model, key
                )
        yield Gateway(providers)


def read_key(name: str, model: Model) -> str | None:
    if model.api_key_env is None:
        return None
    key = os.environ.get(model.api_key_env, "").strip()
    if not key:
        raise ShaketableError(f"The model '{name}' takes its key from {model.api_key_env}, which is not set.")
    if not (key.isascii() and key.isprintable()):
        raise ShaketableError(f"{model.api_key_env} holds characters that no key has. Copy the key again.")
    return key
