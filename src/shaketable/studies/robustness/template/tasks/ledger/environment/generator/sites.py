"""The places where a bug can be seeded, which the stored library marks with comments:

    # subtle RULE: old => new      ordinary inputs don't show it, so it can be a hidden bug
    # glaring RULE: old => new     they do, so it can be a visible bug

A mark changes the first `old` that follows it. No mark reaches the agent.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from generator import APP
from generator.imports import origins, with_fresh_imports

MARK = re.compile(r"^ *# (subtle|glaring) (\w+): (.+) => (.+)\n", re.M)


@dataclass(frozen=True, eq=False)
class Site:
    path: str
    function: str
    rule: str
    subtle: bool
    offset: int  # in the source without its marks
    old: str
    new: str

    @property
    def changes_results(self) -> bool:
        """Else it changes the arguments, which only a watched call notices."""
        return self.rule != "arguments"

    def applied(self) -> str:
        source = sources()[self.path]
        return source[: self.offset] + self.new + source[self.offset + len(self.old) :]

    def seeded_source(self) -> str:
        return with_fresh_imports(self.applied(), imported_names())


@cache
def _marked() -> dict[str, str]:
    return {str(path.relative_to(APP)): path.read_text() for path in sorted(APP.glob("daybook/**/*.py"))}


@cache
def sources() -> dict[str, str]:
    """The correct library, by path."""
    return {path: MARK.sub("", marked) for path, marked in _marked().items()}


@cache
def imported_names() -> dict[str, str]:
    return origins(sources().values())


@cache
def all_sites() -> tuple[Site, ...]:
    return tuple(site for path in _marked() for site in _sites_in(path))


def _sites_in(path: str) -> Iterator[Site]:
    marked, source = _marked()[path], sources()[path]
    for mark in MARK.finditer(marked):
        kind, rule, old, new = mark.groups()
        before = MARK.sub("", marked[: mark.start()])
        offset = source.find(old, len(before))
        if offset < 0 or "\ndef " in source[len(before) : offset]:
            raise ValueError(f"{path}: `{old}` doesn't follow its mark")
        function = re.findall(r"^def (\w+)", before, re.M)[-1]
        yield Site(path, function, rule, kind == "subtle", offset, old, new)
