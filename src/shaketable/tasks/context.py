"""The files that a COPY takes from the build context."""

import functools
import posixpath
import re
from fnmatch import fnmatchcase
from pathlib import Path

from shaketable.support.spelling import suggest
from shaketable.support.userfile import read_text
from shaketable.tasks.files import walk
from shaketable.tasks.instructions import Instruction

IGNORE_FILES = ("Dockerfile.dockerignore", ".dockerignore")  # the first that exists counts


class Context:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()

    def find(self, source: str, copy: Instruction) -> list[Path]:
        pattern = posixpath.normpath(source.lstrip("/") or ".")
        if pattern == ".":
            return [self._folder]
        above = pattern.partition("/")[0] == ".."
        found = [] if above else sorted(self._folder.glob(re.sub(r"\*+", "*", pattern).replace("[^", "[!")))
        if above or not all(path.resolve().is_relative_to(self._folder) for path in found):
            raise copy.refuse(f"COPY {source} reaches outside the environment folder.")
        found = [path for path in found if path.exists() and (self._kept(path) or self.contents(path))]
        if not found and not any(character in pattern for character in "*?["):
            if (self._folder / pattern).exists():
                raise copy.refuse(f"COPY {source} is left out by .dockerignore.")
            names = (path.name for path in (self._folder / pattern).parent.glob("*") if self._kept(path))
            hint = suggest(posixpath.basename(pattern), names)
            raise copy.refuse(f"COPY finds no {source} in the environment folder. {hint}")
        return found

    def contents(self, folder: Path) -> list[tuple[Path, str]]:
        below = list(walk(folder)) if folder.is_dir() else []
        kept = {path for path in below if self._kept(path)}
        kept |= {parent for path in kept for parent in path.parents}
        return [(path, path.relative_to(folder).as_posix()) for path in below if path in kept]

    def _kept(self, path: Path) -> bool:
        parts = path.relative_to(self._folder).parts
        return next((keep for keep, pattern in self.rules if _covers(pattern, parts)), True)

    @functools.cached_property
    def rules(self) -> list[tuple[bool, tuple[str, ...]]]:
        """The lines of .dockerignore, last first, since the last match decides."""
        files = [self._folder / name for name in IGNORE_FILES if (self._folder / name).exists()]
        lines = [line.strip() for line in read_text(files[0]).splitlines()] if files else []
        return [
            (line.startswith("!"), _parts(line.lstrip("!").strip()))
            for line in reversed(lines)
            if line and not line.startswith("#")
        ]


def _parts(pattern: str) -> tuple[str, ...]:
    pattern = posixpath.normpath(pattern.lstrip("/")).replace("[^", "[!")
    # To Docker, `**.pyc` is `**/*.pyc`.
    pattern = re.sub(r"(?<![^/])\*\*(?=[^/*])", "**/*", pattern)
    return tuple(re.sub(r"(?<![^/])(\*\*/)+(?=\*\*(/|$))", "", pattern).split("/"))


@functools.lru_cache(maxsize=4096)
def _covers(pattern: tuple[str, ...], parts: tuple[str, ...]) -> bool:
    """Whether the pattern names this path, or a folder above it."""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return _covers(pattern[1:], parts) or _covers(pattern, parts[1:])
    return fnmatchcase(parts[0], pattern[0]) and _covers(pattern[1:], parts[1:])
