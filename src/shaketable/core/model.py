"""A model, and what passes between it and an agent."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from shaketable.core.base import Frozen, Json
from shaketable.core.prices import Prices
from shaketable.core.settings import Settings
from shaketable.core.usage import Usage

Api = Literal["openai-chat", "openai-responses", "anthropic"]
Provider = Literal["openrouter", "anthropic", "openai"]
Stop = Literal["end", "length", "refusal"]

# A scripted model is given the chat messages and nothing else, and returns the next one.
Script = Callable[[list[Json]], Json]


class Model(Frozen):
    id: str
    api: Api = "openai-chat"
    base_url: str | None = None
    api_key_env: str | None = None
    tool_calls: Literal["native", "text"] = "native"
    scripted: bool = False
    provider: Provider | None = None  # whose own rules apply, beside those of the API
    pin: tuple[str, ...] = ()  # on OpenRouter, the only providers that may answer
    stream: bool = False
    max_concurrent: int | None = None
    max_output_tokens: int | None = None  # for conditions that set none
    prices: Prices | None = None  # none for a free model

    def output_limit(self, settings: Settings) -> int | None:
        return settings.max_output_tokens or self.max_output_tokens


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # as the model wrote them, so not always valid JSON


@dataclass(frozen=True)
class Reply:
    items: list[Json]  # what the reply adds to the history, in the provider's dialect
    stop: Stop
    usage: Usage | None
    envelope: Json  # the rest of the provider's body: its id, model, provider and own usage figures
