"""A whole reply as a stream again, for a harness that asked for one and whose tool calls we changed."""

import json
from collections.abc import Iterator

from shaketable.core.base import Json
from shaketable.core.model import Api, Reply


def whole_body(api: Api, reply: Reply) -> Json:
    if api == "anthropic":
        return reply.envelope | {"content": reply.items[0]["content"]}
    if api == "openai-responses":
        return reply.envelope | {"output": reply.items}
    head = dict(reply.envelope)
    choice = {"index": 0, "message": reply.items[0], "finish_reason": head.pop("finish_reason", None)}
    return head | {"choices": [choice]}


def stream_of(api: Api, body: Json) -> list[bytes]:
    events = {"anthropic": _messages, "openai-responses": _responses, "openai-chat": _chat}[api](body)
    pieces = [(f"event: {e['type']}\n" if "type" in e else "") + f"data: {json.dumps(e)}\n\n" for e in events]
    return [piece.encode() for piece in (*pieces, *["data: [DONE]\n\n"] * (api == "openai-chat"))]


def _messages(body: Json) -> Iterator[Json]:
    usage = body.get("usage") or {"input_tokens": 0, "output_tokens": 0}
    yield {"type": "message_start", "message": body | {"content": [], "stop_reason": None, "usage": usage}}
    for index, block in enumerate(body["content"]):
        grown = [name for name in ("thinking", "signature", "text") if isinstance(block.get(name), str)]
        start = block | dict.fromkeys(grown, "")
        deltas = [{"type": f"{name}_delta", name: block[name]} for name in grown]
        if "input" in block:
            start["input"] = {}
            deltas.append({"type": "input_json_delta", "partial_json": json.dumps(block["input"])})
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    stop = {name: body.get(name) for name in ("stop_reason", "stop_sequence")}
    yield {"type": "message_delta", "delta": stop, "usage": usage}
    yield {"type": "message_stop"}


def _responses(body: Json) -> Iterator[Json]:
    yield {
        "type": "response.created",
        "response": body | {"status": "in_progress", "output": [], "usage": None},
    }
    for index, item in enumerate(body["output"]):
        yield {"type": "response.output_item.added", "output_index": index, "item": item}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{body.get('status') or 'completed'}", "response": body}


def _chat(body: Json) -> Iterator[Json]:
    (choice,) = body["choices"]
    head = {name: value for name, value in body.items() if name != "usage"} | {
        "object": "chat.completion.chunk"
    }
    delta = dict(choice["message"])
    if "tool_calls" in delta:
        delta["tool_calls"] = [call | {"index": index} for index, call in enumerate(delta["tool_calls"])]
    yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    end: Json = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"] or "stop"}
    yield head | {"choices": [end], "usage": body.get("usage")}
