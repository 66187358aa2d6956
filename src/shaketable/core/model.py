"""A model, and what passes between it and an agent."""

from collections.abc import Awaitable, Callable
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
Script = Callable[[list[Json]], Json | Awaitable[Json]]


class Model(Frozen):
    id: str
    api: Api = "openai-chat"
    other_apis: tuple[Api, ...] = ()  # which it serves too, for an outside agent that speaks one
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

    def speaking(self, api: Api | None) -> "Model":
        return self.model_copy(update={"api": api}) if api and api != self.api else self

    def output_limit(self, settings: Settings) -> int | None:
        return settings.max_output_tokens or self.max_output_tokens


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # as the model wrote them, so not always valid JSON


@dataclass(frozen=True)
class RawResult:
    """A tool's result, as its harness wrote it."""

    parts: tuple[str, ...]
    is_error: bool | None = None

    @property
    def text(self) -> str:
        return "".join(self.parts)


@dataclass(frozen=True)
class Forwarded:
    """How a request came from an outside agent."""

    body: Json
    content: bytes
    headers: dict[str, str]
    query: str
    conversation: str


@dataclass(frozen=True)
class RawReply:
    content: bytes
    content_type: str


@dataclass(frozen=True)
class Reply:
    items: list[Json]  # what the reply adds to the history, in the provider's dialect
    stop: Stop
    usage: Usage | None
    envelope: Json  # the rest of the provider's body: its id, model, provider and own usage figures
    raw: RawReply | None = None  # for an outside agent, for as long as no stage has changed the reply
