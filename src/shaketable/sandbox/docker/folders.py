"""Folders that a container has for the length of one command."""

import posixpath
import tarfile
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from shaketable.core.errors import SandboxError
from shaketable.sandbox.docker.client import as_root, docker
from shaketable.support.threads import in_thread

# Whatever the agent left at a path, a link on the way included, gives way.
_MAKE_NEW = """set -e
for path; do
  above=${path%/*}
  if [ -L "$above" ] || [ -f "$above" ]; then rm -f "$above"; fi
  if [ -L "$path" ] || [ -d "$path" ] || [ -e "$path" ]; then rm -rf "$path"; fi
  mkdir -p -m 777 "$path"
done"""


class CopiedFolder:
    """One with an archive is copied in. One without starts empty, and is copied out."""

    def __init__(self, archive: Path | None, cleanup: ExitStack) -> None:
        self._archive = archive
        self._cleanup = cleanup
        self._copy: tarfile.TarFile | None = None
        self._members: dict[str, tarfile.TarInfo] = {}

    def read(self, name: str, limit: int) -> bytes | None:
        if not (self._copy and (member := self._members.get(name))):
            return None
        if not (member.isreg() or member.islnk()) or not (file := self._copy.extractfile(member)):
            raise ValueError("is not a plain file")
        if len(content := file.read(limit + 1)) > limit:
            raise ValueError(f"is larger than {limit:,} bytes")
        return content

    async def put_in(self, container: str, path: str) -> None:
        if self._archive:
            with open(self._archive, "rb") as file:
                await docker("cp", "-", f"{container}:{path}", given=file)

    async def take_out(self, container: str, path: str) -> None:
        if self._archive:
            return
        file = self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with suppress(SandboxError):  # the command may have deleted it
            await docker("cp", f"{container}:{path}", "-", into=file)
            file.seek(0)
            self._copy = self._cleanup.enter_context(tarfile.TarFile(fileobj=file))
            top = f"{posixpath.basename(path)}/"
            self._members = {m.name.removeprefix(top): m for m in await in_thread(self._copy.getmembers)}


async def make_new(container: str, paths: list[str]) -> None:
    await as_root(container, _MAKE_NEW, *paths)
