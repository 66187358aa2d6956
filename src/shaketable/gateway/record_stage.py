"""Write down exactly what the model was sent and what it answered, each message once."""

import time

from shaketable.core.base import Json
from shaketable.core.dialect import Dialect
from shaketable.core.events import Emit, ModelAnswered, ModelAsked
from shaketable.core.model import Reply
from shaketable.gateway.stage import Request, Send


class RecordStage:
    def __init__(self, send: Send, dialect: Dialect, agent: int, emit: Emit) -> None:
        self._send = send
        self._dialect = dialect
        self._agent = agent
        self._emit = emit
        self._parameters: Json | None = None
        self._history: list[Json] = []

    async def __call__(self, request: Request) -> Reply:
        parameters = dict(request.body)
        history = parameters.pop(self._dialect.history_key)
        pairs = enumerate(zip(self._history, history, strict=False))
        kept = next((n for n, (old, new) in pairs if old != new), min(len(self._history), len(history)))
        changed = None if parameters == self._parameters else parameters
        self._emit(ModelAsked(agent=self._agent, parameters=changed, kept=kept, added=history[kept:]))
        self._parameters, self._history = parameters, history
        started = time.monotonic()
        reply = await self._send(request)
        self._history = history + reply.items
        model, provider = reply.envelope.get("model"), reply.envelope.get("provider")
        self._emit(
            ModelAnswered(
                agent=self._agent,
                items=reply.items,
                text=self._dialect.text(reply.items),
                stop=reply.stop,
                usage=reply.usage,
                model=model if isinstance(model, str) else None,
                provider=provider if isinstance(provider, str) else None,
                envelope=reply.envelope,
                seconds=time.monotonic() - started,
            )
        )
        return reply
