"""Find the Python that a base image's tag names."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from shaketable.core.errors import SandboxError
from shaketable.sandbox.cache import cache_root

_DESCRIBE = """import json, os, platform, sys, sysconfig
paths = sys.executable, sys.base_prefix, sysconfig.get_path("stdlib")
print(json.dumps([*map(os.path.realpath, paths), platform.python_version()]))"""
_DOWNLOAD_SEC = 120


@dataclass(frozen=True)
class Interpreter:
    executable: str
    prefix: str
    stdlib: str
    version: str

    @property
    def series(self) -> str:
        return ".".join(self.version.split(".")[:2])


def wanted_series(base_image: str) -> str | None:
    """`3.13` from `python:3.13-slim`, or from a name such as `org/python-3-13:latest`."""
    found = re.search(r"python[:-]?3[.-](\d+)", base_image)
    return f"3.{found[1]}" if found else None


def find_interpreter(series: str | None) -> Interpreter:
    """That series where it can be had, and otherwise the Python that runs us."""
    for candidate in _candidates(series) if series else ():
        if (found := _describe(candidate)) and found.series == series:
            return found
    if own := _describe(sys.executable):
        return own
    raise SandboxError(f"{sys.executable} does not run, so tasks can't be given a Python.")


def _candidates(series: str) -> Iterator[str]:
    yield sys.executable
    if on_path := shutil.which(f"python{series}"):
        yield on_path
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    yield from map(str, sorted(pyenv.glob(f"versions/{series}.*/bin/python{series}")))
    if uv := shutil.which("uv"):
        yield _output([uv, "python", "find", "--no-project", "--system", series]).strip()
        downloads = cache_root() / "downloads"
        pattern = f"cpython-{series}.*/bin/python{series}"
        if not any(downloads.glob(pattern)):
            _output([uv, "python", "install", "--no-bin", "--install-dir", str(downloads), series])
        yield from map(str, downloads.glob(pattern))


def _describe(executable: str) -> Interpreter | None:
    description = _output([executable, "-I", "-c", _DESCRIBE])
    return Interpreter(*json.loads(description)) if description else None


def _output(argv: list[str]) -> str:
    try:
        return subprocess.run(argv, capture_output=True, text=True, timeout=_DOWNLOAD_SEC, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return ""
