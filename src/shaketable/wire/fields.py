"""Small jobs on the fields of a body, which every dialect has."""

from shaketable.core.base import Json


def output_limit_in(body: Json, *names: str) -> int | None:
    """The largest, since a server may heed any of them. Some read 0 or -1 as no limit at all."""
    limits = [body[name] for name in names if body.get(name) is not None]
    sound = all(type(limit) is int and limit > 0 for limit in limits)
    return max(limits, default=None) if sound else None
