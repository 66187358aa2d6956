"""What a provider's error means for the trial."""

import re
from dataclasses import dataclass
from enum import Enum, auto

from shaketable.core.base import Json
from shaketable.core.usage import Usage


class Cause(Enum):
    PASSING = auto()  # worth trying again
    CONTEXT_FULL = auto()
    REFUSED = auto()
    BAD_REQUEST = auto()
    MISCONFIGURED = auto()  # every other call would fail too
    OUT_OF_CREDIT = auto()


@dataclass
class ProviderError(Exception):
    cause: Cause
    status: int | None
    message: str
    retry_after: float | None = None
    usage: Usage | None = None  # final usage, where the failed call reported it
    maybe_billed: bool = True  # false only where the provider surely generated nothing


_CONTEXT_FULL = re.compile(
    r"context[_ ](length|size|window)|prompt is too long|maximum model length|too many (input )?tokens", re.I
)
_REFUSED = re.compile(r"content[_ ](filter|policy)|moderation|invalid_prompt", re.I)


def error_inside(body: Json) -> object:
    """The error that a provider can send with status 200, if there is one."""
    choices = body.get("choices")
    choice = choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else {}
    failed = choice.get("finish_reason") == "error" and "the reply ended in an error"
    return body.get("error") or choice.get("error") or failed


def cause_of(status: int, text: str) -> Cause:
    if status != 429 and _CONTEXT_FULL.search(text):
        return Cause.CONTEXT_FULL
    if status < 500 and _REFUSED.search(text):
        return Cause.REFUSED
    if status in (401, 402, 403, 404, 405) or 300 <= status < 400:
        return Cause.MISCONFIGURED
    return Cause.PASSING if status in (200, 408, 409, 425, 429) or status >= 500 else Cause.BAD_REQUEST
