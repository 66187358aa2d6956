"""Server-sent events, from bytes that arrive in any pieces."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ServerEvent:
    name: str  # empty where the server gave none
    data: str


class SseParser:
    """Only whole lines are decoded, so a piece may end inside a character."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._after_cr = False
        self._name = ""
        self._data: list[str] = []

    def feed(self, chunk: bytes) -> list[ServerEvent]:
        """The events that this piece completes."""
        fresh = chunk.removeprefix(b"\n") if self._after_cr else chunk
        self._after_cr = chunk.endswith(b"\r") if chunk else self._after_cr
        events = []
        for piece in fresh.splitlines(keepends=True):
            self._line += piece.rstrip(b"\r\n")
            if piece.endswith((b"\r", b"\n")):
                events += self._take(self._line.decode("utf-8-sig", errors="replace"))
                self._line.clear()
        return events

    def close(self) -> list[ServerEvent]:
        """A last event that no blank line followed. It may have been cut short."""
        return self.feed(b"\r\r")

    def _take(self, line: str) -> list[ServerEvent]:
        field, _, value = line.partition(":")
        if field == "data":
            self._data.append(value.removeprefix(" "))
        elif field == "event":
            self._name = value.removeprefix(" ")
        elif not line:
            event = ServerEvent(self._name, "\n".join(self._data))
            self._name, self._data = "", []
            return [event] if event.data else []
        return []
