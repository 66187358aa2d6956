"""What the three kinds of stream have in common."""

import json
from abc import ABC, abstractmethod

from shaketable.core.base import Json
from shaketable.wire import untrusted


class Pieces:
    """Text that is joined only once, since a long reply comes in 100,000 pieces."""

    def __init__(self, first: str = "") -> None:
        self._pieces = [first]

    def add(self, piece: str) -> None:
        self._pieces.append(piece)

    def __str__(self) -> str:
        return "".join(self._pieces)


def grow(target: Json, name: str, piece: str) -> None:
    so_far = target.get(name)
    if not isinstance(so_far, Pieces):
        so_far = target[name] = Pieces(so_far if isinstance(so_far, str) else "")
    so_far.add(piece)


class BaseAssembly(ABC):
    def __init__(self) -> None:
        self.ended = False
        self._head: Json = {}
        self._error: object = None

    @property
    def failed(self) -> bool:
        return self._error is not None

    @property
    def id(self) -> object:
        return self._head.get("id")

    def add(self, data: str) -> None:
        if self.ended:
            return
        try:
            if data.strip() == "[DONE]":
                self._done()
            else:
                self._add(json.loads(data, strict=False))
        except (AttributeError, LookupError, TypeError, RecursionError):
            raise ValueError("an event has the wrong shape") from None

    def body(self) -> Json:
        # Cleaned as a whole, since an escaped character's two halves may come in two events.
        error = {"error": self._error} if self.failed else {}
        try:
            body: Json = untrusted.loads(json.dumps(self._body() | error, default=str))
        except RecursionError:
            raise ValueError("an event is nested too deeply") from None
        return body

    def _fail(self, error: object) -> None:
        """The first error is the cause, and any later one follows from it."""
        self._error = self._error or error or "the stream ended in an error"

    def _done(self) -> None:  # noqa: B027
        """Only Chat Completions takes this word as its end marker."""

    @abstractmethod
    def _add(self, event: Json) -> None: ...

    @abstractmethod
    def _body(self) -> Json: ...
