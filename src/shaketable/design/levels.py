"""Settings by dotted name, such as `vars.tone`."""

from pydantic import JsonValue

from shaketable.core.base import Json
from shaketable.core.plan import Levels
from shaketable.core.settings import Settings

_TABLES = ("vars", "agent_args", "extra_body")


def flatten(table: Json) -> Json:
    flat: Json = {}
    for name, value in table.items():
        if name in _TABLES and isinstance(value, dict):
            flat |= {f"{name}.{inner}": level for inner, level in value.items()}
        else:
            flat[name] = value
    return flat


def overlay(settings: Json, levels: Levels) -> Json:
    merged = dict(settings)
    for name, level in flatten(levels).items():
        table, dotted, inner = name.partition(".")
        if dotted and table in _TABLES and isinstance(merged.get(table, {}), dict):
            merged[table] = {**merged.get(table, {}), inner: level}
        else:
            merged[name] = level
    return merged


def level_of(settings: Settings, name: str) -> JsonValue:
    table, dotted, inner = name.partition(".")
    value = settings.model_dump(mode="json", include={table})[table]
    level: JsonValue = value.get(inner) if dotted else value
    return level
