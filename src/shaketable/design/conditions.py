"""Cross the factors with each other, and with the listed conditions."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from shaketable.core.base import Json
from shaketable.core.hashing import canonical, digest
from shaketable.core.plan import Condition, Levels, level_text
from shaketable.core.settings import Settings
from shaketable.design.levels import flatten, level_of, overlay
from shaketable.design.schema import MAX_CONDITIONS, ExperimentFile
from shaketable.support.userfile import Mistake, validate

_LONGEST_LABEL = 40


@dataclass(frozen=True)
class Cell:
    """A condition, and where in the file it came from."""

    condition: Condition
    listed_name: str | None
    keys: dict[str, str]  # each varied setting, and the key that gave its level
    crossed: tuple[int, ...]  # its place among each factor's levels

    def key_of(self, setting: str) -> str:
        return self.keys.get(setting, f"settings.{setting}")


def expand(written: ExperimentFile, file: Path) -> list[Cell]:
    base = written.settings.model_dump(exclude_unset=True)
    factors = flatten(written.factors)
    for name, levels in factors.items():
        if not isinstance(levels, list) or not levels:
            validate(Settings, overlay({}, {name: levels}), file, "factors")
            raise Mistake(file, f"factors.{name}", "should be a list of one or more levels, in [brackets].")
    count = math.prod(map(len, factors.values())) * max(1, len(written.conditions))
    if count > MAX_CONDITIONS:
        raise Mistake(file, "factors", f"these make more conditions than the limit of {MAX_CONDITIONS:,}.")
    for name, levels in factors.items():
        _check_levels(name, levels, file)
    listed = list(_listed(written.conditions, factors, file)) or [("", None, {})]
    listed_settings = list(dict.fromkeys(name for _, _, levels in listed for name in levels))
    cells: dict[str, Cell] = {}
    places = itertools.product(*(range(len(levels)) for levels in factors.values()))
    for (key, listed_name, own), crossed in itertools.product(listed, places):
        chosen = {factor: factors[factor][place] for factor, place in zip(factors, crossed, strict=True)}
        settings = validate(Settings, overlay(overlay(base, own), chosen), file, "settings")
        levels = {setting: level_of(settings, setting) for setting in (*listed_settings, *factors)}
        condition = Condition(
            id=digest(settings.model_dump(mode="json", exclude_defaults=True))[:12],
            name=_label(listed_name, levels, factors),
            levels=levels,
            settings=settings,
        )
        if twin := cells.get(condition.id):
            raise Mistake(file, key or "factors", f"has the same settings as '{twin.condition.name}'.")
        keys = {setting: f"{key}.{setting}" for setting in own} | {f: f"factors.{f}" for f in factors}
        cells[condition.id] = Cell(condition, listed_name, keys, crossed)
    return list(cells.values())


def _check_levels(name: str, levels: list[Json], file: Path) -> None:
    seen = set()
    for level in levels:
        value = canonical(level_of(validate(Settings, overlay({}, {name: level}), file, "factors"), name))
        if value in seen:
            raise Mistake(file, f"factors.{name}", f"the level {level!r:.80} is listed twice.")
        seen.add(value)


def _listed(tables: list[Json], factors: Json, file: Path) -> Iterator[tuple[str, str | None, Levels]]:
    names = set()
    for number, table in enumerate(tables, start=1):
        key, levels = f"conditions[{number}]", flatten(table)
        name = levels.pop("name", None)
        if name is not None and (not isinstance(name, str) or not name or name in names):
            raise Mistake(
                file, f"{key}.name", f"should be text that names no other condition, not {name!r:.80}."
            )
        names.add(name)
        validate(Settings, overlay({}, levels), file, key)
        if both := next((setting for setting in levels if setting in factors), None):
            raise Mistake(file, f"{key}.{both}", "is under [factors] too. Keep it in one place.")
        yield key, name, levels


def _label(name: str | None, levels: Levels, factors: Json) -> str:
    def short(text: str) -> str:
        text = " ".join(text.split())
        return text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 6]}…{digest(text)[:4]}"

    shown = (setting for setting in levels if name is None or setting in factors)
    parts = [f"{setting}={short(level_text(levels[setting]))}" for setting in shown]
    return ", ".join([name, *parts] if name else parts) or "default"
