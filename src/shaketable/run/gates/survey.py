"""The files of a task's instance: whether a seed fixes them, and how much there is to read."""

import re
from dataclasses import dataclass

from shaketable.core.errors import SandboxError
from shaketable.core.gates import Gate
from shaketable.core.sandbox import OUTPUT_LIMIT, Environment

TIMEOUT_SEC = 900
MOST_LISTED_BYTES = 256 << 20
# All but the base system. /usr/local and /opt hold what a build installs.
_BASE = "proc|sys|dev|usr|s?bin|lib(x?32|64)?|.survey"
ROOTS = f'$(ls -d /* /.[!.]* /usr/local 2>/dev/null | grep -Ev "^/({_BASE})$")'
_LIST = f"""cd /.survey
find {ROOTS} -type f -print0 > names
xargs -0 -r sha256sum -z < names > hashes
xargs -0 -r stat --printf '%s  %n\\0' < names > sizes"""
# Installers write times and paths here, and no instance does.
_INCIDENTAL = re.compile(
    r"^/(var/(log/(apt/|dpkg|alternatives)|cache/|lib/(apt|dpkg|systemd|dbus|ucf)/)|root/\.(cache|npm)/)"
    r"|^/etc/(ld\.so\.cache|machine-id|hosts|hostname|resolv\.conf|g?shadow-?)$|/__pycache__/|\.dist-info/|/\.git/(index$|logs/)"
)
_SYSTEM = ("/etc/", "/usr/", "/opt/", "/var/lib/", "/var/cache/", "/root/.")


@dataclass(frozen=True)
class Found:
    digest: str
    size: int


async def survey(environment: Environment) -> dict[str, Found]:
    async with environment.start(network=False, grading=True) as sandbox:
        out = await sandbox.folder()
        done = await sandbox.run(f"set -e; {_LIST}", timeout_sec=TIMEOUT_SEC, private={"/.survey": out})
        if done.exit_code:
            raise SandboxError(f"The task's files could not be listed: {done.output[-1000:]}")
        hashes, sizes = (_pairs(out.read(name, MOST_LISTED_BYTES)) for name in ("hashes", "sizes"))
    return {path: Found(digest, int(sizes[path])) for path, digest in hashes.items()}


def _pairs(listing: bytes | None) -> dict[str, str]:
    entries = (
        entry.partition("  ") for entry in (listing or b"").decode(errors="replace").split("\0") if entry
    )
    return {path: value for value, _, path in entries}


def same_instance_gate(first: dict[str, Found], second: dict[str, Found]) -> Gate:
    paths = [path for path in first | second if not _INCIDENTAL.search(path)]
    differing = sorted(path for path in paths if first.get(path) != second.get(path))
    detail = f"Two builds from one seed agree in all {len(paths):,} files."
    if differing:
        detail = (
            f"Two builds from one seed differ in {len(differing):,} files: {', '.join(differing[:5]):.500}."
        )
    return Gate(name="same_instance", passed=not differing, detail=detail)


def material_gate(files: dict[str, Found]) -> Gate:
    sizes = [
        f.size for path, f in files.items() if not path.startswith(_SYSTEM) and not _INCIDENTAL.search(path)
    ]
    times = sum(sizes) / OUTPUT_LIMIT
    detail = f"Files: {len(sizes):,}, with {sum(sizes):,} bytes, or {times:,.1f} times one tool output."
    return Gate(
        name="material",
        passed=None,
        detail=detail + (" An agent can read it all at once." if times < 1 else ""),
    )
