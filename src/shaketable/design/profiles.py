"""Fault profiles: the built-in ones, and the user's own."""

from pathlib import Path

from shaketable.core.fault import Profile
from shaketable.design.conditions import Cell
from shaketable.design.schema import ProfileTable
from shaketable.faults.catalogue import KINDS, PROFILES
from shaketable.support.spelling import suggest
from shaketable.support.userfile import Mistake


def profiles_in_use(cells: list[Cell], tables: dict[str, ProfileTable], file: Path) -> dict[str, Profile]:
    known = PROFILES | {name: _profile(name, table, file) for name, table in tables.items()}
    used = {}
    for cell in cells:
        name = cell.condition.settings.faults
        if name not in known:
            raise Mistake(
                file, cell.key_of("faults"), f"no profile is named '{name:.100}'. {suggest(name, known)}"
            )
        used[name] = known[name]
    return used


def _profile(name: str, table: ProfileTable, file: Path) -> Profile:
    key = f"profiles.{name}"
    if name in PROFILES:
        raise Mistake(file, key, "is built in, and means the same everywhere. Give yours another name.")
    kinds = table.kinds or list(table.weights or PROFILES["moderate"].weights)
    for field, names in (("weights", table.weights), ("kinds", kinds)):
        for kind in names:
            if kind not in KINDS:
                raise Mistake(
                    file, f"{key}.{field}", f"no fault is named '{kind:.100}'. {suggest(kind, KINDS)}"
                )
    if len(set(kinds)) < len(kinds):
        raise Mistake(file, f"{key}.kinds", "lists a kind twice. To favour one, use weights.")
    if stray := next((kind for kind in table.weights if kind not in kinds), None):
        raise Mistake(file, f"{key}.weights.{stray}", "is not among this profile's kinds.")
    return Profile(rate=table.rate, weights={kind: table.weights.get(kind, 1) for kind in sorted(kinds)})
