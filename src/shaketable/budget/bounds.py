"""The most input that a request can be billed for."""

import json

from shaketable.core.base import Json

_PROVIDERS_OWN_TOKENS = 1024  # its chat template, and the prompt that explains tools


def input_bound(body: Json) -> int:
    """No token is shorter than a byte, and no character is shorter in ASCII JSON than in UTF-8."""
    return len(json.dumps(body)) + _PROVIDERS_OWN_TOKENS
