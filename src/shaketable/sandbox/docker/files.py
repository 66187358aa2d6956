"""Folders and files of a running container, as the host uses them."""

import asyncio
import errno
import posixpath
import shlex
import tarfile
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import ClassVar

from shaketable.core.concurrency import in_thread, task_group
from shaketable.core.errors import SandboxError
from shaketable.core.sandbox import FileTimes
from shaketable.sandbox.docker.client import as_root, docker, root_shell, spawn, uninterrupted
from shaketable.sandbox.file_times import as_seconds

# This removes whatever the agent left at each path, and a link or a file in the place of its parent.
_MAKE_EMPTY_FOLDERS = """set -e
for path; do
  above=${path%/*}
  if [ -L "$above" ] || [ -f "$above" ]; then rm -f "$above"; fi
  if [ -L "$path" ] || [ -d "$path" ] || [ -e "$path" ]; then rm -rf "$path"; fi
  mkdir -p -m 777 "$path"
done"""
# This makes $1 a link to $2, after making a real folder of each name above it.
_PLACE_LINK = """set -e; IFS=/; above=
for part in ${1%/*}; do
  above=${above%/}/$part
  if [ -L "$above" ] || [ ! -d "$above" ]; then rm -f "$above"; mkdir -m 777 "$above"; fi
done
rm -rf "$1"; ln -s "$2" "$1"; [ -L "$1" ]"""
# The holder opens the file, prints its process id, and lasts until its input is closed.
_HOLD = '[ -f "$1" ] && exec 3<"$1" && echo $$ && exec cat'
# This reaches the file through the holder's descriptor or, if the agent killed the holder, by its name.
_FIND_FILE = 'set -e; export TZ=UTC0; file=/proc/$1/fd/3; [ -f "$file" ] || file=$2; [ -f "$file" ]; '


RunScript = Callable[..., Awaitable[object]]  # takes a bash script, and then its arguments


class CopiedFolder:
    """A `Folder` that is copied into or out of a container, around one command.

    One with an archive is copied in before the command. One without starts empty, and is copied out after it.
    """

    is_copy: ClassVar[bool] = True

    def __init__(self, archive: Path | None, cleanup: ExitStack) -> None:
        self.archive = archive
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

    async def copy_in(self, container: str, path: str) -> None:
        if self.archive:
            with open(self.archive, "rb") as file:
                await docker("cp", "-", f"{container}:{path}", given=file)

    async def copy_out(self, container: str, path: str) -> None:
        if self.archive:
            return
        file = self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with suppress(SandboxError):  # the command may have deleted it
            await docker("cp", f"{container}:{path}", "-", into=file)
            file.seek(0)
            self._copy = self._cleanup.enter_context(tarfile.TarFile(fileobj=file))
            top = f"{posixpath.basename(path)}/"
            self._members = {m.name.removeprefix(top): m for m in await in_thread(self._copy.getmembers)}


class PrivateFolders:
    """Puts a command's private folders in a container, and removes them before any later command starts.

    Most often there is no later command, and a snapshot just leaves them out. Links into them are made by the
    same script as the folders, since each `docker exec` takes the engine a tenth of a second.

    All commands in a container see the same paths. So those that run at once with the same archives, as a
    team of oracles does, share one copy. One with other folders waits for them.
    `ready` is awaited before each change, to wait while the container is paused.
    """

    def __init__(self, container: str, ready: Callable[[], Awaitable[object]]) -> None:
        self.paths: set[str] = set()  # where a private folder may still be, so that snapshots leave it out
        self.links: dict[str, str] = {}  # to be made before the next command, each with its target
        self._container, self._ready = container, ready
        self._content: Mapping[str, Path | CopiedFolder] = {}  # what was last put in, until it is removed
        self._users = 0
        self._turn = asyncio.Condition()

    @asynccontextmanager
    async def in_place(
        self, folders: Mapping[str, CopiedFolder], run_as_root: RunScript
    ) -> AsyncIterator[None]:
        if not folders:
            async with self._turn:
                await self._make_room({}, run_as_root)
            yield
            return
        await self._join(folders, run_as_root)
        try:
            yield
            for path, folder in folders.items():
                await folder.copy_out(self._container, path)
        finally:
            async with self._turn:
                self._users -= 1
                self._turn.notify_all()

    async def _join(self, folders: Mapping[str, CopiedFolder], run_as_root: RunScript) -> None:
        content = {path: folder.archive or folder for path, folder in folders.items()}
        async with self._turn:
            await self._turn.wait_for(lambda: not self._users or content == self._content)
            is_first = not self._users
            await self._make_room(content if is_first else {}, run_as_root)
            if is_first:
                async with task_group() as group:
                    for path, folder in folders.items():
                        group.create_task(folder.copy_in(self._container, path))
            self._users += 1

    async def _make_room(self, content: Mapping[str, Path | CopiedFolder], run_as_root: RunScript) -> None:
        """Remove the folders that no command uses any more. Then make the links, and these folders empty."""
        if self._content and not self._users:
            await self._ready()
            with suppress(SandboxError):  # if this fails, snapshots still leave them out
                await run_as_root('rm -rf "$@"', *self._content)
                self.paths.difference_update(self._content)
            self._content = {}
        if not (content or self.links):
            return
        await self._ready()
        self._content = content or self._content
        self.paths.update(content)
        links, self.links = self.links, {}
        linking = (f"(set -- {shlex.join(link)}; {_PLACE_LINK})" for link in links.items())
        await run_as_root("\n".join(("set -e", *linking, _MAKE_EMPTY_FOLDERS)), *content)


class HeldFile:
    """A `File` in a container, which a holder process keeps open so that it can be followed through a rename.

    `ready` is awaited before each use, to wait while the container is paused.
    """

    def __init__(
        self,
        container: str,
        path: str,
        holder: asyncio.subprocess.Process,
        ready: Callable[[], Awaitable[object]],
    ) -> None:
        self.holder = holder
        self.pid = ""  # inside the container; empty unless the file is held
        self._container, self._path, self._ready = container, path, ready

    @classmethod
    async def open(cls, container: str, path: str, ready: Callable[[], Awaitable[object]]) -> "HeldFile":
        await ready()
        holder = await spawn(*root_shell(container, _HOLD, path))
        return cls(container, path, holder, ready)

    async def is_held(self) -> bool:
        """Wait for the holder to start, note its process id, and return whether it opened the file."""
        assert self.holder.stdout
        output = (await self.holder.stdout.readline()).strip()
        self.pid = output.decode() if output.isdigit() else ""
        return bool(self.pid)

    async def times(self) -> FileTimes:
        output = await self._run('stat -Lc "%i %.9X %.9Y" "$file"')
        try:
            inode, read_ns, written_ns = map(int, output.replace(b".", b"").split())
        except ValueError:
            raise OSError(errno.EIO, "stat gave no times") from None
        return FileTimes(inode, read_ns, written_ns)

    async def read(self, limit: int) -> bytes:
        return await self._run(f'head -c {limit} "$file"')

    async def write(self, content: bytes, times: FileTimes) -> None:
        read, written = as_seconds(times.read_ns), as_seconds(times.written_ns)
        await self._run(f'cat >"$file"; touch -md @{written} "$file"; touch -ad @{read} "$file"', content)

    def close(self) -> None:
        assert self.holder.stdin
        self.pid = ""
        self.holder.stdin.close()

    async def _run(self, script: str, given: bytes = b"") -> bytes:
        await self._ready()
        try:
            # Left half done, a write would leave the file cut short.
            return await uninterrupted(
                as_root(self._container, _FIND_FILE + script, self.pid, self._path, given=given)
            )
        except SandboxError as error:
            raise OSError(errno.EIO, str(error)) from None
