"""Responses: the last event holds the whole body, so the deltas before it can be passed over."""

from shaketable.core.base import Json
from shaketable.wire.streams.assembly import BaseAssembly

_ENDS = ("response.completed", "response.incomplete", "response.failed", "response.done")


class ResponsesAssembly(BaseAssembly):
    def __init__(self) -> None:
        super().__init__()
        self._items: list[Json] = []

    def _add(self, event: Json) -> None:
        kind = event.get("type")
        if kind in _ENDS:
            self._head, self.ended = {**event["response"]}, True
            if kind == "response.failed":
                self._fail(self._head.get("error"))
        elif kind in ("error", "response.error") or event.get("error"):
            self._fail(event.get("error") or event)
        elif kind == "response.output_item.done":
            self._items.append(event["item"])
        elif event.get("response"):
            self._head = {**event["response"], "usage": None}

    def _body(self) -> Json:
        # Some servers leave out of the last event the items that they have already sent.
        return self._head | {"output": self._head.get("output") or self._items}
