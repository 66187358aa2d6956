"""Put the stages together: faults, share, text protocol, record, retries, slots, budget, provider."""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

from shaketable.budget.allowance import Allowance
from shaketable.core.agent import Line
from shaketable.core.errors import ShaketableError
from shaketable.core.model import Model, Script
from shaketable.faults.catalogue import KINDS
from shaketable.faults.schedule import Kinds, Schedule
from shaketable.gateway.budget_stage import BudgetStage
from shaketable.gateway.caller import Caller
from shaketable.gateway.fault_stage import FaultStage
from shaketable.gateway.record_stage import RecordStage
from shaketable.gateway.retry_stage import RetryStage
from shaketable.gateway.scripted_provider import ScriptedProvider
from shaketable.gateway.share_stage import ShareStage
from shaketable.gateway.slot_stage import SlotStage
from shaketable.gateway.stage import Send
from shaketable.gateway.text_stage import TextStage
from shaketable.wire.dialects import DIALECTS
from shaketable.wire.tools.form import Forms


class Gateway:
    def __init__(self, providers: Mapping[Model, Send], kinds: Kinds = KINDS) -> None:
        self.kinds = kinds
        self._providers = providers
        self._slots: dict[tuple[str | None, str], asyncio.Semaphore] = {}

    def line(
        self, model: Model, schedule: Schedule, forms: Forms, caller: Caller, allowance: Allowance | None
    ) -> Line:
        dialect, send, emit = DIALECTS[model.api], self.outlet(model, caller, allowance), caller.emit
        send = RecordStage(RetryStage(send, caller), dialect, caller.agent, emit)
        if model.tool_calls == "text":
            send = TextStage(send, dialect)
        if caller.share:
            send = ShareStage(send, dialect, caller.share, caller)
        return FaultStage(send, dialect, forms, schedule, emit)

    def outlet(self, model: Model, caller: Caller, allowance: Allowance | None) -> Send:
        """The stages that every trial of a run shares, on whichever machine it is."""
        send = self._providers[model]
        if model.prices:
            assert allowance, "a paid model needs a budget"
            send = BudgetStage(send, model, model.prices, allowance, caller)
        if model.max_concurrent:
            slots = self._slots.setdefault(
                (model.base_url, model.id), asyncio.Semaphore(model.max_concurrent)
            )
            send = SlotStage(send, slots, caller)
        return send


@asynccontextmanager
async def open_gateway(
    models: Mapping[str, Model], scripts: Mapping[str, Script], own_faults: Kinds
) -> AsyncIterator[Gateway]:
    async with AsyncExitStack() as sessions:
        providers: dict[Model, Send] = {}
        for name, model in models.items():
            if model.base_url is None:
                providers[model] = ScriptedProvider(model, scripts[model.id])
            else:
                from shaketable.gateway.http_provider import HttpProvider, open_session  # slow to import

                key, session = read_key(name, model), await sessions.enter_async_context(open_session(model))
                for variant in map(model.speaking, (model.api, *model.other_apis)):
                    providers[variant] = HttpProvider(session, variant, key)
        yield Gateway(providers, {**KINDS, **own_faults})


def read_key(name: str, model: Model) -> str | None:
    if model.api_key_env is None:
        return None
    key = os.environ.get(model.api_key_env, "").strip()
    if not key:
        raise ShaketableError(f"The model '{name}' takes its key from {model.api_key_env}, which is not set.")
    if not (key.isascii() and key.isprintable()):
        raise ShaketableError(f"{model.api_key_env} holds characters that no key has. Copy the key again.")
    return key
