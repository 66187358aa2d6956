"""The append-only ledger. Every decision is made from it, and never from memory of this run."""

import json
import os
from contextlib import suppress
from pathlib import Path

from worker.storage import Json, canonical, sync


class Ledger:
    def __init__(self, file: Path, batch_id: str) -> None:
        self.batch_id = batch_id
        self.content = file.read_bytes() if file.exists() else b""
        self.events: list[Json] = []
        self._file = file
        for line in self.content.splitlines():
            with suppress(ValueError):  # a torn write
                self.events.append(json.loads(line))

    def end_torn_line(self) -> None:
        if self.content and not self.content.endswith(b"\n"):
            self._write(b"\n")

    def append(self, kind: str, **fields: object) -> Json:
        event = {"seq": len(self.events) + 1, "event": kind, "batch_id": self.batch_id, **fields}
        self._write(canonical(event) + b"\n")
        self.events.append(event)
        return event

    def last(self, **wanted: object) -> Json | None:
        """The latest event that has these values."""
        return next((event for event in reversed(self.events) if wanted.items() <= event.items()), None)

    def last_commit(self, asset_id: str) -> Json | None:
        return self.last(event="ASSET_COMMITTED", asset_id=asset_id)

    def open_reconciliation(self) -> Json | None:
        opened = self.last(event="RECONCILIATION_OPENED")
        return None if opened and self.last(event="RECONCILIATION_CLOSED", round=opened["round"]) else opened

    def _write(self, content: bytes) -> None:
        with self._file.open("ab") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if not self.content:
            sync(self._file.parent)
        self.content += content
