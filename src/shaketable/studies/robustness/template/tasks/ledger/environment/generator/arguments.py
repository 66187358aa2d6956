"""Arguments for any of the library's functions, built from its annotations."""

from collections.abc import Callable
from dataclasses import is_dataclass
from datetime import date
from decimal import Decimal
from functools import cache
from random import Random
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from daybook.core.documents import Document, Status, oldest_first
from daybook.core.money import total
from daybook.core.periods import Period
from daybook.core.rates import Band, Rate
from daybook.journal.models import Line

from generator.library import Function
from generator.scenes import ACCOUNTS, Scene

Maker = Callable[[Scene, str], Any]
ABOUT_STAFF = ("daybook.payroll", "daybook.payables.expenses", "daybook.revenue.commissions")


def draw_arguments(function: Function, random: Random) -> list[Any]:
    scene = Scene(random, people=function.module.startswith(ABOUT_STAFF))
    return [_maker(annotation)(scene, name) for name, annotation in function.parameters.items()]


@cache
def _maker(annotation: Any) -> Maker:
    if annotation in _MAKERS:
        return _MAKERS[annotation]
    if isinstance(annotation, TypeVar):
        return _maker(annotation.__bound__)
    if isinstance(annotation, type) and is_dataclass(annotation):
        hints = get_type_hints(annotation).items()
        parts = [(name, f"{annotation.__name__}.{name}", _maker(hint)) for name, hint in hints]
        return lambda scene, _: annotation(**{field: make(scene, name) for field, name, make in parts})
    if get_origin(annotation) is dict:
        return _by_account
    item = _maker(get_args(annotation)[0])
    return lambda scene, name: _arranged(scene, [item(scene, name) for _ in range(scene.between(2, 4))])


def _arranged(scene: Scene, items: list[Any]) -> list[Any]:
    if scene.shuffled:
        return sorted(items, key=lambda _: scene.chance())
    return oldest_first(items) if isinstance(items[0], Document) else items


def _period(scene: Scene, _: str) -> Period:
    start = scene.day("", 0, 2)
    return Period(start, max(start, scene.day("", 2, 5)))


def _rates(scene: Scene, name: str) -> list[Rate]:
    days = {scene.day("", -4, -1)} | {scene.day("", -1, 5) for _ in range(scene.between(0, 2))}
    return _arranged(scene, [Rate(day, scene.decimal(name)) for day in sorted(days)])


def _bands(scene: Scene, _: str) -> list[Band]:
    thresholds = sorted({scene.decimal("") for _ in range(3)})
    rates = sorted(scene.decimal("rate") for _ in thresholds)
    return _arranged(scene, [Band(*pair) for pair in zip(thresholds, rates, strict=True)])


def _balanced_lines(scene: Scene, _: str) -> tuple[Line, ...]:
    accounts = list(dict.fromkeys([scene.pick(("1000", "1200")), *(scene.pick(ACCOUNTS[3:]) for _ in "12")]))
    lines = [Line(account, scene.decimal("Line.amount")) for account in accounts[1:]]
    return (*lines, Line(accounts[0], -total(line.amount for line in lines)))


def _nearly_balanced_lines(scene: Scene, name: str) -> list[Line]:
    *lines, last = _balanced_lines(scene, name)
    return [*lines, Line(last.account, last.amount + scene.between(-1, 1) * scene.decimal("tolerance"))]


def _by_account(scene: Scene, name: str) -> dict[str, Decimal]:
    accounts = _arranged(scene, sorted({scene.pick(ACCOUNTS[2:]) for _ in range(6)}))
    return {account: scene.decimal(name) for account in accounts}


_MAKERS: dict[Any, Maker] = {
    Decimal: Scene.decimal,
    int: Scene.integer,
    Decimal | int: Scene.integer,
    date: Scene.day,
    str: Scene.text,
    bool: lambda scene, _: scene.chance() < 0.5,
    Status: lambda scene, _: scene.status(),
    Period: _period,
    list[Line]: _nearly_balanced_lines,
    list[Rate]: _rates,
    list[Band]: _bands,
    tuple[Line, ...]: _balanced_lines,
}
