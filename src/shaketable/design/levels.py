"""Settings by dotted name, such as `vars.tone`."""

import copy
from collections.abc import Iterable, Iterator

from pydantic import JsonValue

from shaketable.core.base import Json
from shaketable.core.plan import Levels
from shaketable.core.settings import Settings
from shaketable.support.userfile import MAX_DEPTH

_TABLES = ("vars", "agent_args", "extra_body", "allowance", "launch", "pick", "task_args")


def flatten(table: Json) -> Json:
    flat: Json = {}
    for name, value in table.items():
        if name.partition(".")[0] not in _TABLES:
            flat[name] = value
        elif name not in _TABLES or value != {}:
            flat.update(_leaves(name, value))
    return flat


def _leaves(name: str, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict) and value:
        for inner, below in value.items():
            yield from _leaves(f"{name}.{inner}", below)
    else:
        yield name, value


def in_order(names: Iterable[str]) -> list[str]:
    """The order in which settings are defined, so that the order of a file's keys changes nothing."""
    places = {name: place for place, name in enumerate(Settings.model_fields)}
    return sorted(set(names), key=lambda name: (places.get(name.partition(".")[0], -1), name))


def overlap(name: str, other: str) -> bool:
    return f"{name}.".startswith(f"{other}.") or other.startswith(f"{name}.")


def overlay(settings: Json, levels: Levels) -> Json:
    merged = copy.deepcopy(settings)
    for name, level in flatten(levels).items():
        *path, last = name.split(".", MAX_DEPTH) if name.partition(".")[0] in _TABLES else [name]
        table = merged
        for part in path:
            if not isinstance(table.get(part), dict):
                table[part] = {}
            table = table[part]
        table[last] = copy.deepcopy(level)
    return merged


def levels_of(settings: Settings, names: Iterable[str]) -> Levels:
    everything = settings.model_dump(mode="json")
    levels: Levels = {}
    for name in names:
        value: JsonValue = everything
        for part in name.split(".", MAX_DEPTH):
            value = value.get(part) if isinstance(value, dict) else None
        levels[name] = value
    return levels
