"""Anthropic Messages: numbered blocks that grow, between `message_start` and `message_stop`."""

import json

from shaketable.core.base import Json
from shaketable.wire import untrusted
from shaketable.wire.fields import without_nulls
from shaketable.wire.streams.assembly import BaseAssembly, Pieces, grow


class MessagesAssembly(BaseAssembly):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[object, Json] = {}
        self._inputs: dict[object, Pieces] = {}
        self._usage: Json = {}
        self._usage_is_final = False

    def _add(self, event: Json) -> None:
        kind = event.pop("type", None)
        if kind == "error" or event.get("error"):
            self._fail(event.get("error") or event)
        elif kind == "message_start":
            if self._head:
                raise ValueError("the stream holds several replies")
            self._head = {**event["message"]}
            self._usage = {**(self._head.pop("usage", None) or {})}
        elif kind == "content_block_start":
            self._blocks[event["index"]] = {**event["content_block"]}
        elif kind == "content_block_delta":
            self._add_delta(event["index"], event["delta"])
        elif kind == "message_delta":
            # Counts are cumulative: each replaces the one before.
            counts = without_nulls(event.pop("usage", None) or {})
            self._usage |= counts
            self._head |= {**event.pop("delta"), **event}
            self._usage_is_final = "output_tokens" in counts and bool(self._head.get("stop_reason"))
        elif kind == "message_stop":
            if not (self._head.get("stop_reason") or self.failed):
                raise ValueError("the stream gave no stop reason")
            self.ended = True

    def _add_delta(self, index: object, delta: Json) -> None:
        block, kind = self._blocks[index], delta.pop("type", None)
        if kind == "input_json_delta":
            self._inputs.setdefault(index, Pieces()).add(str(delta["partial_json"] or ""))
        elif kind == "citations_delta":
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
        else:
            for name, piece in delta.items():
                if isinstance(piece, str):
                    grow(block, name, piece)

    def _body(self) -> Json:
        content = [
            block | {"input": _input(written)} if (written := str(self._inputs.get(index, ""))) else block
            for index, block in self._blocks.items()
        ]
        return self._head | {"content": content} | ({"usage": self._usage} if self._usage_is_final else {})


def _input(written: str) -> object:
    """Arguments that were cut short are the model's slip, and no fault of the stream."""
    try:
        # The round trip joins the halves of a character that two events shared.
        return untrusted.loads(json.loads(json.dumps(written)))
    except ValueError:
        return {}
