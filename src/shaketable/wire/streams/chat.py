"""Chat Completions: deltas of one message, then usage, then `[DONE]`."""

from shaketable.core.base import Json
from shaketable.wire.fields import text_of, without_nulls
from shaketable.wire.streams.assembly import BaseAssembly, grow

_NOT_IN_THE_HEAD = ("choices", "usage", "error", "obfuscation")
_REASONING_TEXT = {"reasoning.text": "text", "reasoning.summary": "summary"}


class ChatAssembly(BaseAssembly):
    def __init__(self) -> None:
        super().__init__()
        self._message: Json = {"role": "assistant", "content": None}
        self._calls: list[Json] = []
        self._call_at: dict[object, Json] = {}
        self._details: list[Json] = []
        self._finish: object = None
        self._usage: object = None

    def _done(self) -> None:
        # A proxy may close a broken stream politely, and half a reply must not pass for a whole one.
        if not (self._finish or self.failed):
            raise ValueError("the stream gave no finish reason")
        self.ended = True

    def _add(self, event: Json) -> None:
        self._head |= {n: v for n, v in event.items() if v not in (None, "") and n not in _NOT_IN_THE_HEAD}
        for choice in event.get("choices") or ():
            if choice.get("index"):
                raise ValueError("the stream holds several replies")
            self._add_delta(without_nulls(choice.get("delta") or {}))
            self._finish = choice.get("finish_reason") or self._finish
            if choice.get("error") or self._finish == "error":
                self._fail(event.get("error") or choice.get("error"))
        if event.get("error"):
            self._fail(event["error"])
        self._usage = event.get("usage") or self._usage

    def _add_delta(self, delta: Json) -> None:
        delta.pop("role", None)
        if any(delta.values()):
            self._usage = None  # some servers send a running count, which this delta outdates
        if content := text_of(delta.pop("content", "")):
            grow(self._message, "content", content)
        for piece in delta.pop("tool_calls", ()):
            self._add_call(without_nulls(piece))
        for piece in delta.pop("reasoning_details", ()):
            self._add_detail(without_nulls(piece))
        for name, value in delta.items():
            if isinstance(value, str):
                grow(self._message, name, value)
            elif isinstance(value, list) and isinstance(self._message.get(name), list):
                self._message[name] += value
            else:
                self._message[name] = value

    def _add_call(self, piece: Json) -> None:
        index, function = piece.pop("index", None), without_nulls(piece.pop("function", {}))
        call = self._call_at.get(index)
        # Some servers give all their calls one index, or none. A named call with a new id is another.
        if call is None or (function.get("name") and piece.get("id") not in (None, "", call.get("id"))):
            call = self._call_at[index] = {"function": {"arguments": ""}}
            self._calls.append(call)
        call |= {name: value for name, value in piece.items() if not call.get(name)}
        if isinstance(function.get("arguments"), str):
            grow(call["function"], "arguments", function.pop("arguments"))
        call["function"] |= {name: value for name, value in function.items() if value != ""}

    def _add_detail(self, piece: Json) -> None:
        """A signature covers a whole thought, so its fragments have to go back as one."""
        field = _REASONING_TEXT.get(piece.get("type", ""))
        last = self._details[-1] if self._details else {}
        same = all(last.get(name) == piece.get(name) for name in ("type", "index"))
        if field is None or not same or (last.get("signature") and piece.get(field)):
            self._details.append(piece)
            return
        grow(last, field, text_of(piece.pop(field, "")))
        last |= {name: value for name, value in piece.items() if value != ""}

    def _body(self) -> Json:
        lists = without_nulls({"tool_calls": self._calls or None, "reasoning_details": self._details or None})
        choice = {"index": 0, "message": self._message | lists, "finish_reason": self._finish}
        usage = {"usage": self._usage} if self._finish and self._usage else {}
        return self._head | {"object": "chat.completion", "choices": [choice]} | usage
