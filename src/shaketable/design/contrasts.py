"""The comparisons that a plan fixes in advance."""

from collections.abc import Iterator
from pathlib import Path

from shaketable.core.hashing import canonical
from shaketable.core.plan import Contrast, Levels, level_text
from shaketable.design.conditions import Cell
from shaketable.design.levels import flatten
from shaketable.design.schema import ContrastTable
from shaketable.support.spelling import suggest
from shaketable.support.userfile import Mistake


def contrasts(cells: list[Cell], declared: list[ContrastTable], file: Path) -> list[Contrast]:
    pairs = list(_defaults(cells))
    for number, table in enumerate(declared, start=1):
        pairs += _declared(cells, table, file, f"contrasts[{number}]")
    ids = dict.fromkeys((baseline.condition.id, other.condition.id) for baseline, other in pairs)
    return [Contrast(baseline=baseline, condition=other) for baseline, other in ids]


def _defaults(cells: list[Cell]) -> Iterator[tuple[Cell, Cell]]:
    """One factor varies from its first level, and the others hold."""
    by_levels = {canonical(cell.condition.levels): cell for cell in cells}
    first_listed = {cell.crossed: cell for cell in reversed(cells)}
    first_levels = cells[0].condition.levels
    for cell in cells:
        levels = cell.condition.levels
        nearby = (by_levels.get(canonical({**levels, name: first_levels[name]})) for name in levels)
        baselines = [other for other in nearby if other and other is not cell]
        # A listed condition that changes several settings at once is compared with the first one listed.
        if cell is not first_listed[cell.crossed] and all(b.crossed != cell.crossed for b in baselines):
            baselines.append(first_listed[cell.crossed])
        yield from ((baseline, cell) for baseline in baselines)


def _declared(cells: list[Cell], table: ContrastTable, file: Path, key: str) -> list[tuple[Cell, Cell]]:
    """Factors that neither side names are held, so one table can stand for several contrasts."""
    baselines, named = _select(cells, table.baseline, file, f"{key}.baseline")
    others, also_named = _select(cells, table.condition, file, f"{key}.condition")

    def held(cell: Cell) -> str:
        return canonical({k: v for k, v in cell.condition.levels.items() if k not in named | also_named})

    by_held = {held(cell): cell for cell in baselines}
    if len(by_held) < len(baselines) or len(set(map(held, others))) < len(others):
        raise Mistake(file, key, "baseline and condition should name the same factors.")
    pairs = [(by_held[held(cell)], cell) for cell in others if by_held.get(held(cell), cell) is not cell]
    if not pairs:
        raise Mistake(file, key, "no two different conditions match and agree on every other factor.")
    return pairs


def _select(cells: list[Cell], selector: object, file: Path, key: str) -> tuple[list[Cell], set[str]]:
    factors = list(cells[0].condition.levels)
    if isinstance(selector, str):
        if named := [cell for cell in cells if cell.listed_name == selector]:
            return named, set(factors[: len(factors) - len(cells[0].crossed)])
        hint = suggest(selector, (cell.listed_name for cell in cells if cell.listed_name))
        hint = hint or 'Give levels instead, such as { faults = "mild" }.'
        raise Mistake(file, key, f"no condition is named '{selector}'. {hint}")
    if not isinstance(selector, dict):
        raise Mistake(file, key, 'should be a condition\'s name, or levels such as { faults = "mild" }.')
    wanted: Levels = flatten(selector)
    for name, level in wanted.items():
        if name not in factors:
            raise Mistake(file, f"{key}.{name}", f"is not a factor. {suggest(name, factors)}")
        known = [cell.condition.levels[name] for cell in cells]
        if level not in known:
            hint = suggest(str(level), map(level_text, known))
            raise Mistake(file, f"{key}.{name}", f"{level!r:.80} is not a level of it. {hint}")
    matching = [cell for cell in cells if all(cell.condition.levels[k] == v for k, v in wanted.items())]
    return matching, set(wanted)
