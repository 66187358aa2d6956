"""JSON from a model or a sandbox, made safe to store."""

import json
import math
from typing import Any

MAX_DEPTH = 64


def loads(text: str | bytes) -> Any:
    """Raises ValueError. A lone surrogate becomes `?`, and a number that isn't finite becomes null."""
    try:
        return _clean(json.loads(text, strict=False), MAX_DEPTH)
    except RecursionError:
        raise ValueError(f"nested deeper than {MAX_DEPTH} levels") from None


def _clean(value: Any, room: int) -> Any:
    if not room:
        raise RecursionError
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, dict):
        return {_clean(key, room): _clean(item, room - 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_clean(item, room - 1) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
