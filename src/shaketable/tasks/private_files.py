"""Find the files in a task's folder that are its author's own, and that are never passed on with the task.

They are files of secrets, the files of tools such as Git, and links that lead out of the task.
"""

import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from fnmatch import translate
from pathlib import Path

from shaketable.core.userfile import read_toml, validate
from shaketable.tasks.build_inputs import build_inputs
from shaketable.tasks.dockerfile import IGNORE_FILES
from shaketable.tasks.files import walk
from shaketable.tasks.schema import TaskFile
from shaketable.tasks.task import Task

# The parts of a task's folder that a trial uses. Each is followed if it is a link, as loading does.
PARTS = ("task.toml", "instruction.md", "environment", "tests", "solution", "shortcuts", "steps")


def _any_of(patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, patterns.split())), re.IGNORECASE)


_SECRETS = _any_of(
    ".env .env[._~-]* *.env .envrc .netrc _netrc .npmrc .pypirc .pgpass .git-credentials .vault-token .ssh "
    ".aws .azure .gnupg .kube .docker id_rsa id_dsa id_ecdsa id_ed25519 *.p12 *.pfx *.tfstate .secrets "
    "credentials.json .credentials.json service[-_]account*.json secrets.json secrets.toml secrets.y*ml "
    ".*_history"
)
_EXAMPLE = re.compile(r"(?i)(?:^|[._-])(?:example|sample|template|dist)(?:$|[._-])")
_MAY_BE_A_KEY = _any_of("*.pem *.key")  # these may also be a certificate, or a key of answers
_TOOLS = _any_of(
    ".git .hg .svn .venv .tox .nox .direnv .terraform node_modules .idea .vscode .ipynb_checkpoints .claude "
    ".codex .cursor .*.sw[op]"
)
_DOCKERFILES = _any_of("Dockerfile Dockerfile.* *.Dockerfile")
_KEY_BYTES = 1 << 16


class WhyPrivate(StrEnum):
    """Why a file is private, in the words that a user is told."""

    SECRET = "may hold secrets"
    TOOL = "belongs to a tool"
    LINK = "is a link that leads out of the task"


@dataclass(frozen=True)
class PrivateFile:
    """A private file, or a folder that is private with all that it holds."""

    name: str  # its path within the task's folder
    kind: WhyPrivate
    is_needed: bool  # the task can't be loaded or built without it
    is_used: bool  # it is needed, or a trial could read it, so it counts in the task's hash


def private_files(task: Task) -> list[PrivateFile]:
    """List the private files of a task, at any depth, and say of each whether the task uses it."""
    found = dict(_find(task.folder, ""))
    if not found:
        return []
    needed, is_certain = _needed_paths(task)
    needed |= {parent for path in needed for parent in path.parents}
    files = []
    for name, kind in found.items():
        path, part = task.folder / name, name.partition("/")[0]
        is_needed = path.parent.resolve() / path.name in needed
        # A sandbox is given the whole of tests/, solution/ and the like, but only what the build takes.
        is_given = not is_certain if part == "environment" else part in PARTS
        files.append(PrivateFile(name, kind, is_needed, is_needed or is_given))
    return files


def unused_in_context(task: Task) -> set[str]:
    """Return the private paths in a task's build context that no trial can use, relative to that folder."""
    if not (task.context.is_dir() and any(_find(task.context, "environment/"))):
        return set()
    tops = (task.folder / file.name for file in private_files(task) if not file.is_used)
    return {
        path.relative_to(task.context).as_posix()
        for top in tops
        if top.is_relative_to(task.context)
        for path in (top, *(walk(top) if top.is_dir() and not top.is_symlink() else ()))
    }


def stale_sources(folder: Path) -> list[Path]:
    """Return the files that a task's `stale_files` takes its old contents from, relative to its folder."""
    config = folder / "task.toml"
    stale = validate(TaskFile, read_toml(config), config).metadata.shaketable.stale_files
    return [Path(os.path.normpath(name)) for name in stale.values()]


def _find(folder: Path, prefix: str) -> Iterator[tuple[str, WhyPrivate]]:
    """Yield the private paths below a folder whose own path within the task is `prefix`."""
    pending = [(path, prefix + path.name) for path in sorted(folder.iterdir(), reverse=True)]
    while pending:
        path, name = pending.pop()
        if name not in PARTS and (kind := _kind_of(path, name)):
            yield name, kind
        elif (name in PARTS or not path.is_symlink()) and path.is_dir() and os.access(path, os.R_OK):
            pending += [(inner, f"{name}/{inner.name}") for inner in sorted(path.iterdir(), reverse=True)]


def _kind_of(path: Path, name: str) -> WhyPrivate | None:
    if _SECRETS.match(path.name) and not _EXAMPLE.search(path.name):
        return WhyPrivate.SECRET
    if _TOOLS.match(path.name):
        return WhyPrivate.TOOL
    if path.is_symlink():
        target = posixpath.normpath(posixpath.join(posixpath.dirname(name), os.readlink(path)))
        return WhyPrivate.LINK if target.partition("/")[0] in ("", "..") else None
    if os.path.isfile(path / "pyvenv.cfg"):  # a virtual environment, whatever its name
        return WhyPrivate.TOOL
    if _MAY_BE_A_KEY.match(path.name) and path.is_file() and os.access(path, os.R_OK):
        with open(path, "rb") as file:
            return WhyPrivate.SECRET if b"PRIVATE KEY" in file.read(_KEY_BYTES) else None
    return None


def _needed_paths(task: Task) -> tuple[set[Path], bool]:
    """Return the paths that loading and building a task need, and whether they can use no others."""
    context = task.context.resolve()
    builds = [(context / name, context) for name in ("Dockerfile", *(s.dockerfile for s in task.services))]
    verifiers = (episode.separate.setting.context.resolve() for episode in task.episodes if episode.separate)
    builds += [(folder / "Dockerfile", folder) for folder in verifiers]
    # Compose reads .env, and may build or mount any folder.
    is_certain = not task.compose_file
    if task.compose_file and not task.services:
        builds += [(path, path.parent) for path in walk(context) if _DOCKERFILES.match(path.name)]
    needed = {path for name in stale_sources(task.folder) for path in _both(task.folder / name)}
    needed.update(_both(task.compose_file) if task.compose_file else ())
    for dockerfile, folder in dict.fromkeys(builds):
        if dockerfile.is_file():
            inputs = build_inputs(dockerfile, folder)
            needed |= {*inputs.taken, *_both(dockerfile), *(folder / name for name in IGNORE_FILES)}
            is_certain &= inputs.is_certain
    return needed, is_certain


def _both(path: Path) -> tuple[Path, Path]:
    """Return where a path is, and where it leads if it is a link."""
    return path.parent.resolve() / path.name, path.resolve()
