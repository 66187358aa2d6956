"""Make a recorded call to the library, and put its outcome in a form that can be compared."""

import hashlib
import importlib
import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import fields, is_dataclass
from datetime import date
from decimal import Decimal
from functools import cache
from typing import Any, NamedTuple

# A module, a function, its arguments as source, and whether to look for changes to them.
Call = tuple[str, str, str, bool]


class Outcome(NamedTuple):
    value: Any
    error: Exception | None
    changed_arguments: bool

    def text(self, watched: bool = True) -> str:
        result = f"raises {type(self.error).__name__}" if self.error else canonical(self.value)
        return f"{result}, and changes its arguments" if watched and self.changed_arguments else result


def canonical(value: Any) -> str:
    """Numbers count by value, to ten places. The order of a dict's keys doesn't count."""
    if isinstance(value, Decimal | int) and not isinstance(value, bool):
        return f"{Decimal(value):z.10f}".rstrip("0").rstrip(".")
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(canonical, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(sorted(f'{canonical(key)}: {canonical(value[key])}' for key in value))}}}"
    if is_dataclass(value):
        return type(value).__name__ + canonical([getattr(value, field.name) for field in fields(value)])
    return repr(value) if isinstance(value, str) else str(value)


def attempt(function: Callable[..., Any], arguments: list[Any]) -> Outcome:
    lent = [argument.copy() if isinstance(argument, (list, dict)) else argument for argument in arguments]
    try:
        return Outcome(function(*lent), None, lent != arguments)
    except Exception as error:
        return Outcome(None, error, lent != arguments)


def replay(call: Call) -> str:
    module, name, source, watched = call
    function = getattr(importlib.import_module(module), name)
    return attempt(function, eval(f"[{source}]", _names())).text(watched)


def fingerprint(outcomes: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(outcomes).encode()).hexdigest()


@cache
def _names() -> dict[str, Any]:
    """What a recorded argument may mention: the library's records."""
    names: dict[str, Any] = {"D": Decimal, "date": date}
    for found in pkgutil.walk_packages(importlib.import_module("daybook").__path__, "daybook."):
        if found.name.endswith((".models", ".documents", ".periods", ".rates")):
            members = vars(importlib.import_module(found.name))
            names |= {name: member for name, member in members.items() if name[0].isupper()}
    return names
