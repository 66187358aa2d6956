"""Claude Code or Codex as a layer, from PATH or from npm at a pinned version."""

import os
import platform
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from shaketable.core.errors import ShaketableError
from shaketable.core.harness import PROGRAMS
from shaketable.core.hashing import digest
from shaketable.sandbox.cache import cached
from shaketable.sandbox.image import FILES
from shaketable.support.threads import in_thread

_INSTALL_TIMEOUT_SEC = 900


@dataclass(frozen=True)
class Program:
    command: str
    package: str
    native: str  # where a package for one platform keeps the executable


CLIS = {
    "claude-code": Program("claude", "@anthropic-ai/claude-code", "claude"),
    "codex": Program("codex", "@openai/codex", "vendor/*/*/codex"),
}


async def program_layer(agent: str, version: str | None) -> str:
    """The key of a cache entry that holds the program alone: none of the user's settings or log-ins."""
    program = CLIS[agent]
    if version:
        key = f"{agent}-{digest(version, os.uname().machine)[:16]}"
        return (await cached(key, lambda entry: in_thread(_from_npm, program, version, entry))).name
    if platform.system() != "Linux":
        raise ShaketableError(
            f"Pin agent_args.version: this machine's {program.command} can't run in a container."
        )
    if not (found := shutil.which(program.command)):
        raise ShaketableError(
            f"{program.command} is not on PATH. Install it with `npm install -g {program.package}`, or pin"
            " agent_args.version."
        )
    executable = _native(program, Path(found).resolve())
    status = executable.stat()
    key = f"{agent}-{digest(str(executable), status.st_size, status.st_mtime_ns, status.st_ctime_ns)[:16]}"
    return (await cached(key, lambda entry: in_thread(_copy, program, executable, entry))).name


def _native(program: Program, found: Path) -> Path:
    """npm's command is a launcher for the executable in a second package, beside or inside the first."""
    package = next(
        (folder for folder in found.parents if folder.match(f"node_modules/{program.package}")), None
    )
    if package is None:
        return found
    platform = f"{program.package}-linux-*/{program.native}"
    candidates = [*package.glob(f"node_modules/{platform}"), *package.parents[1].glob(platform)]
    if not candidates:
        raise ShaketableError(f"{package}: has no executable for Linux. Pin a recent agent_args.version.")
    return min(candidates, key=lambda path: "-musl/claude" in str(path))


def _from_npm(program: Program, version: str, entry: Path) -> None:
    if not shutil.which("npm"):
        raise ShaketableError(f"agent_args.version needs npm, to fetch {program.package}.")
    with tempfile.TemporaryDirectory(dir=entry) as prefix:
        wanted = f"{program.package}@{version}"
        argv = ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix", prefix, wanted]
        argv += [] if platform.system() == "Linux" else ["--os=linux", "--libc=glibc"]
        try:
            subprocess.run(argv, capture_output=True, text=True, check=True, timeout=_INSTALL_TIMEOUT_SEC)
        except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
            raise ShaketableError(f"npm could not install {wanted}:\n{str(error.stderr)[-1000:]}") from None
        _copy(program, _native(program, Path(prefix, "node_modules", program.package, "bin")), entry)


def _copy(program: Program, executable: Path, entry: Path) -> None:
    target = entry / FILES / PROGRAMS.lstrip("/")
    target.mkdir(parents=True)
    if executable.match("vendor/*/*/codex"):  # it finds its helpers beside itself
        shutil.copytree(executable.parents[1], target / "package")
        (target / program.command).symlink_to(f"package/{executable.parent.name}/codex")
    else:
        shutil.copy(executable, target / program.command)
    for folder, _, _ in os.walk(entry / FILES):
        os.chmod(folder, 0o755)
