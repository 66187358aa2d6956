"""A model, and what passes between it and an agent."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from shaketable.core.base import Frozen, Json

Api = Literal["openai-chat"]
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


class Usage(Frozen):
    input_tokens: int = 0
    output_tokens: int = 0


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
