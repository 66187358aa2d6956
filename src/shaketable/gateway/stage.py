"""What the gateway's stages have in common."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from shaketable.core.base import Json
from shaketable.core.model import Reply


@dataclass(frozen=True)
class Request:
    body: Json
    on_sent: Callable[[], None]  # called when the body leaves for the model, which may be never
    on_generation: Callable[[str], None] = lambda _: None  # given the provider's id for the call, once known


Send = Callable[[Request], Awaitable[Reply]]
