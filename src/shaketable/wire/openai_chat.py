"""OpenAI's Chat Completions, which most other servers speak too."""

import json
from collections.abc import Callable, Sequence

from pydantic import BaseModel, JsonValue, NonNegativeInt

from shaketable.core.base import Json
from shaketable.core.dialect import Tool
from shaketable.core.model import Model, Reply, Stop, ToolCall
from shaketable.core.settings import Settings
from shaketable.core.usage import Usage
from shaketable.wire.fields import output_limit_in

_STOPS: dict[str | None, Stop] = {"length": "length", "content_filter": "refusal"}


class _Function(BaseModel):
    name: str | None = None
    arguments: JsonValue = ""


class _Call(BaseModel):
    id: str | None = None
    function: _Function = _Function()


class _Message(BaseModel):
    content: str | list[Json] | None = None
    tool_calls: list[_Call] | None = None
    refusal: str | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class _Usage(BaseModel):
    prompt_tokens: NonNegativeInt | None = None
    completion_tokens: NonNegativeInt | None = None


class _Completion(BaseModel):
    choices: tuple[_Choice]
    usage: _Usage | None = None


class OpenAIChat:
    path = "/chat/completions"
    history_key = "messages"

    def headers(self, key: str | None) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    def request(
        self, model: Model, settings: Settings, system: str, history: list[Json], tools: Sequence[Tool]
    ) -> Json:
        body = {
            "model": model.id,
            "messages": [{"role": "system", "content": system}, *history] if system else list(history),
            "tools": [{"type": "function", "function": vars(tool)} for tool in tools] or None,
            "max_completion_tokens" if model.provider == "openai" else "max_tokens": model.output_limit(
                settings
            ),
            "temperature": settings.temperature,
            "seed": settings.model_seed,
            "reasoning_effort": settings.reasoning_effort,
        }
        return {name: value for name, value in body.items() if value is not None} | settings.extra_body

    def unsupported(self, settings: Settings) -> dict[str, str]:
        return {}

    def output_limit(self, body: Json) -> int | None:
        return output_limit_in(body, "max_tokens", "max_completion_tokens")

    def user_item(self, text: str) -> Json:
        return {"role": "user", "content": text}

    def result_items(self, results: Sequence[tuple[str, str]]) -> list[Json]:
        return [{"role": "tool", "tool_call_id": call, "content": text} for call, text in results]

    def parse(self, body: Json) -> Reply:
        completion = _Completion.model_validate(body)
        choice, raw = completion.choices[0], body["choices"][0]["message"]
        # What we don't know, such as signed reasoning, goes back as it came.
        item = {name: value for name, value in raw.items() if value not in (None, [])} | {"role": "assistant"}
        if choice.message.tool_calls:
            pairs = zip(raw["tool_calls"], choice.message.tool_calls, strict=True)
            item["tool_calls"] = [_with_call(entry, _tool_call(call)) for entry, call in pairs]
        else:
            item.setdefault("content", "")
        counts, usage = completion.usage, None
        if counts and counts.prompt_tokens is not None and counts.completion_tokens is not None:
            usage = Usage(input_tokens=counts.prompt_tokens, output_tokens=counts.completion_tokens)
        stop = "refusal" if choice.message.refusal else _STOPS.get(choice.finish_reason, "end")
        envelope = {name: value for name, value in body.items() if name != "choices"}
        return Reply([item], stop, usage, envelope | {"finish_reason": choice.finish_reason})

    def text(self, items: Sequence[Json]) -> str:
        return "\n".join(_text(item.get("content") or item.get("refusal")) for item in items)

    def map_calls(self, items: Sequence[Json], change: Callable[[ToolCall], ToolCall]) -> list[Json]:
        def changed(entry: Json) -> Json:
            function = entry["function"]
            return _with_call(entry, change(ToolCall(entry["id"], function["name"], function["arguments"])))

        return [
            {**item, "tool_calls": list(map(changed, item["tool_calls"]))} if item.get("tool_calls") else item
            for item in items
        ]

    def map_results(self, items: Sequence[Json], change: Callable[[str, str], str]) -> list[Json]:
        return [
            {**item, "content": change(item["tool_call_id"], item["content"])}
            if item.get("role") == "tool"
            else item
            for item in items
        ]


def _tool_call(call: _Call) -> ToolCall:
    arguments = call.function.arguments
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return ToolCall(call.id or "", call.function.name or "", text)


def _with_call(entry: Json, call: ToolCall) -> Json:
    function = {**entry.get("function", {}), "name": call.name, "arguments": call.arguments}
    return {"type": "function", **entry, "id": call.id, "function": function}


def _text(content: object) -> str:
    if isinstance(content, list):
        return "".join(str(part.get("text", "")) for part in content)
    return str(content or "")
