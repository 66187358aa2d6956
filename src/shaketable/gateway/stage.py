"""What the gateway's stages have in common."""

import operator
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, count

from pydantic_core import to_json

from shaketable.core.base import Json
from shaketable.core.model import Forwarded, Reply


@dataclass(frozen=True)
class Request:
    body: Json
    on_sent: Callable[[], None]  # called when the body leaves for the model, which may be never
    on_generation: Callable[[str], None] = lambda _: None  # given the provider's id for the call, once known
    agent: int = 0
    strand: str = ""  # which of the agent's conversations
    forwarded: Forwarded | None = None
    encode: Callable[[Json], bytes] = to_json

    @cached_property
    def content(self) -> bytes:
        """Bytes that no stage has changed go on untouched."""
        as_it_came = self.forwarded and self.forwarded.body is self.body
        return self.forwarded.content if self.forwarded and as_it_came else self.encode(self.body)


Send = Callable[[Request], Awaitable[Reply]]


def shared_start(old: list[Json], new: list[Json]) -> int:
    """How many items two histories begin with alike."""
    most = min(len(old), len(new))
    same = next(compress(count(), map(operator.is_not, old, new)), most)  # far quicker than comparing
    return next(compress(count(same), map(operator.ne, old[same:], new[same:])), most)
