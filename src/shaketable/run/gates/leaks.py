"""Look for the solution and the hidden tests in what the agent can see."""

import hashlib
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from shaketable.core.errors import SandboxError
from shaketable.core.gates import Gate
from shaketable.core.sandbox import Environment
from shaketable.core.task import Task
from shaketable.run.gates.survey import MOST_LISTED_BYTES, ROOTS, TIMEOUT_SEC, Found
from shaketable.sandbox.pack import pack_files

_TELLING_LINE = range(20, 400)  # bytes; shorter lines turn up anywhere
_LINES_PER_FILE = 200
_SHARE_OF_A_COPY = 0.8
_SEARCH = f"""cd /.survey; export LC_ALL=C
{{ find {ROOTS} -type f -print0; find /usr -type f \\( %s \\) -print0; }} |
  xargs -0 grep -aoHZF -f lines > hits
[ -e hits ]"""


async def leak_gate(task: Task, environment: Environment, visible: dict[str, Found]) -> Gate:
    secrets = dict(_secrets(task))
    lines = {name: _telling_lines(content) for name, content in secrets.items()}
    held = await _search(environment, set().union(*lines.values()), {len(c) for c in secrets.values()})
    for episode in task.episodes:
        told = episode.instruction.encode()
        held["the instruction"] |= {line for own in lines.values() for line in own if line in told}
    by_digest = {found.digest: path for path, found in visible.items()}
    leaks = []
    for name, content in secrets.items():
        needed = _SHARE_OF_A_COPY * len(lines[name])
        alike = (
            path for path, has in held.items() if len(lines[name]) > 1 and len(has & lines[name]) >= needed
        )
        whole = (
            path
            for path, has in held.items()
            if len(lines[name]) == 1 and content.count(b"\n") <= 3 and has >= lines[name]
        )
        if (
            where := by_digest.get(hashlib.sha256(content).hexdigest())
            or next(alike, None)
            or next(whole, None)
        ):
            leaks.append(f"{name} is in {where}")
    if not leaks:
        return Gate(
            name="no_leak",
            passed=True,
            detail=f"None of {len(secrets):,} hidden files is in the agent's view.",
        )
    mend = "If the agent is meant to have it, list it in metadata.shaketable.public_files."
    return Gate(name="no_leak", passed=False, detail=f"{'; '.join(leaks[:10]):.1500}. {mend}")


def _secrets(task: Task) -> Iterator[tuple[str, bytes]]:
    parts = (part for e in task.episodes for part in (e.solution, e.tests, e.shared_tests) if part)
    for folder in (part for part in dict.fromkeys(parts) if part.is_dir()):
        for file in sorted(folder.rglob("*")):
            name = file.relative_to(task.folder)
            is_public = any(name.is_relative_to(public) for public in task.public_files)
            if file.is_file() and "__pycache__" not in name.parts and not is_public:
                content = file.read_bytes()
                yield from [(str(name), content)] if content.strip() else []


def _telling_lines(content: bytes) -> set[bytes]:
    if b"\0" in content:
        return set()
    lines = [line for line in map(bytes.strip, content.splitlines()) if len(line) in _TELLING_LINE]
    lines = [line for line in lines if not line.startswith((b"#!", b"import ", b"from ", b"if __name__"))]
    return set(lines[:: len(lines) // _LINES_PER_FILE + 1])


async def _search(environment: Environment, lines: set[bytes], sizes: set[int]) -> dict[str, set[bytes]]:
    """Which of the lines each file holds. In the base system, only files of a matching size are read."""
    held: dict[str, set[bytes]] = defaultdict(set)
    if not lines:
        return held
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "lines").write_bytes(b"\n".join(lines))
        archive = pack_files([(Path(scratch, "lines"), "lines")], Path(scratch, "archive"))
        async with environment.start(network=False, grading=True) as sandbox:
            out = await sandbox.folder(archive)
            script = _SEARCH % " -o ".join(f"-size {size}c" for size in sorted(sizes)[:1000])
            done = await sandbox.run(script, timeout_sec=TIMEOUT_SEC, private={"/.survey": out})
            if done.exit_code:
                raise SandboxError(f"The task's files could not be searched: {done.output[-1000:]}")
            hits = out.read("hits", MOST_LISTED_BYTES) or b""
    for path, _, line in (hit.partition(b"\0") for hit in hits.split(b"\n") if hit):
        held[path.decode(errors="replace")].add(line)
    return held
