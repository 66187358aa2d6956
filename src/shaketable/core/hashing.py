"""Identities and random draws, as pure functions of what they belong to."""

import hashlib
import json
from dataclasses import dataclass


def canonical(value: object) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def digest(*parts: object) -> str:
    return hashlib.sha256(canonical(parts).encode()).hexdigest()


def uniform(*parts: object) -> float:
    """A draw strictly between 0 and 1 that no order of events can change."""
    return (int(digest(*parts)[:13], 16) + 0.5) / 16**13


@dataclass(frozen=True)
class Draws:
    """The draws that belong to one thing, each asked for by name."""

    owner: tuple[object, ...]

    def uniform(self, name: str) -> float:
        return uniform(*self.owner, name)

    def index(self, name: str, count: int) -> int:
        return int(self.uniform(name) * count)
