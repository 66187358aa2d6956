"""Start a task's containers, drive them as a sandbox, and leave nothing of them behind."""

import asyncio
import json
import os
import socket
import time
import uuid
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from shaketable.core import running_time
from shaketable.core.base import Json
from shaketable.core.concurrency import task_group
from shaketable.core.errors import AuditUnavailable, SandboxError
from shaketable.core.hashing import digest
from shaketable.core.sandbox import IMAGE_USER, CommandResult, Folder, KillReason, Limits, Snapshot
from shaketable.sandbox.backend import HOSTNAME
from shaketable.sandbox.background import remove_later, take_spare
from shaketable.sandbox.docker import compose, multiplex, ownership, snapshots
from shaketable.sandbox.docker.client import as_root, docker, docker_words, end, spawn, uninterrupted
from shaketable.sandbox.docker.commands import KILLED, ExecResult, execute, prepare, waiting_shell
from shaketable.sandbox.docker.files import CopiedFolder, HeldFile, PrivateFolders
from shaketable.sandbox.docker.images import DockerImage

RELAY_IMAGE = "python:3-slim"
_SERVICES_SEC = 600
_ROOT_USERS = ("", "root", "0")
_FRESH_SEC = 5  # a spare container that was seen running this recently is not inspected again
# This is the container's process 1. It reaps orphans, and has no child that an agent could kill to end it.
_IDLE = ("bash", "-c", "trap '' INT TERM HUP QUIT; exec 3<> <(:); while :; do read -ru 3; done")

# This reads names, and removes the links among them that lead into an argument or to a folder above one.
_REMOVE_LINKS = """doomed=()
while IFS= read -rd '' link; do
  [ -L "$link" ] || continue
  for target in "$(readlink -m "$link" || readlink -f "$link")" "$(readlink "$link")"; do
    for path; do
      [[ $target = /* && ($target/ = "$path"/* || $path/ = "${target%/}"/*) ]] && doomed+=("$link") && break 2
    done
  done
done
for link in "${doomed[@]}"; do rm -f "$link" && printf '%s\\0' "$link"; done"""
_KILL_ALL_BUT = """for round in {1..50}; do
  left=
  for file in /proc/[0-9]*/stat; do
    read -r pid line <"$file" || continue
    [[ " 1 $$ $* " = *" $pid "* || ${line##*) } = Z* ]] || { kill -9 "$pid"; left=1; }
  done
  [ -z "$left" ] && exit
done 2>/dev/null; exit 1"""


@dataclass(frozen=True)
class _Started:
    """A new container, with what the engine said of it and when."""

    name: str
    found: Json
    inspected_at: float


@dataclass(frozen=True)
class _Container:
    """The facts about a started container that its sandbox needs."""

    sandbox: str  # the sandbox's name, with which all that belongs to it is labelled
    id: str
    workdir: str
    user: str
    image_user: str  # whom the engine uses if a command names nobody
    env: Mapping[str, str]
    volumes: Sequence[str]
    other_mounts: Sequence[str]
    restored_links: Sequence[str] | None  # a snapshot's links; None if more may have been made since


@dataclass(frozen=True)
class DockerEnvironment:
    """The `Environment` of the Docker back end: an image, and any services that start beside it."""

    image: DockerImage
    limits: Limits
    env: Mapping[str, str] = field(default_factory=dict)
    workdir: str | None = None
    user: str = IMAGE_USER
    services: compose.Model | None = None  # with every image built
    restored_paths: Sequence[str] = ()

    def restoring_only(self, paths: Sequence[str]) -> "DockerEnvironment":
        return replace(self, restored_paths=paths)

    @asynccontextmanager
    async def start(
        self, *, network: bool, snapshot: Path | None = None, grading: bool = False
    ) -> AsyncIterator["DockerSandbox"]:
        """Start a sandbox. For grading, neither the services nor the image's ENTRYPOINT start."""
        async with AsyncExitStack() as cleanup:
            name, found = await self._running_container(network, grading, cleanup)
            links = await snapshots.restore(name, snapshot, self.restored_paths) if snapshot else []
            if snapshot and not self._is_idle(grading):
                await docker("restart", "-t", "0", name)  # the ENTRYPOINT must find the restored files
                found = await _inspect_running(name)
            yield DockerSandbox(self._describe(name, found, links if grading else None), cleanup)

    def _is_idle(self, grading: bool) -> bool:
        """Whether nothing of the task's runs in a new sandbox until it is given a command."""
        return grading or not (self.services or self.image.runs_by_itself)

    async def _running_container(
        self, network: bool, grading: bool, cleanup: AsyncExitStack
    ) -> tuple[str, Json]:
        """Get a new container, which `cleanup` removes. Return its name, and what the engine says of it."""
        start = partial(self._start_new, network, grading)
        # An idle container is the same whenever it was started, so one that was started ahead will do.
        if self._is_idle(grading) and not self.services:
            kind = digest(
                self.image.id, self.limits.model_dump(), dict(self.env), self.workdir, network, grading
            )
            if spare := await take_spare(kind, start, lambda unused: self._remove(unused.name)):
                cleanup.push_async_callback(self._release, spare.name)
                if time.monotonic() - spare.inspected_at < _FRESH_SEC:
                    return spare.name, spare.found
                with suppress(SandboxError):  # it may have been ended while it waited
                    return spare.name, await _inspect_running(spare.name)
        started = await start()
        cleanup.push_async_callback(self._release, started.name)
        return started.name, started.found

    async def _start_new(self, network: bool, grading: bool) -> _Started:
        name = f"shaketable-{uuid.uuid4().hex[:16]}"
        start = self._start_with_services if self.services else self._start_container
        try:
            await start(name, network, grading)
            return _Started(name, await _inspect_running(name), time.monotonic())
        except BaseException:
            await uninterrupted(self._remove(name))
            raise

    async def _release(self, name: str) -> None:
        removal = self._remove(name)
        # Services hold networks, of which an engine has only a few dozen, so the next trial waits for them.
        await uninterrupted(removal if self.services else remove_later(removal))

    async def _remove(self, name: str) -> None:
        with suppress(SandboxError, OSError):  # a later run clears it, and this trial's result still stands
            await (ownership.remove(name) if self.services else ownership.remove_containers(name))

    async def _start_container(self, name: str, network: bool, grading: bool) -> None:
        limits = self.limits
        options = [
            *(f"--name={name}", f"--hostname={HOSTNAME}", *ownership.label_options(name)),
            *(f"--memory={limits.memory_mb}m", f"--memory-swap={limits.memory_mb}m"),
            *(f"--pids-limit={limits.processes}", f"--cpus={limits.cpus or 0}", "--ulimit=core=0"),
            *([] if network else ["--network=none"]),
            *([f"--workdir={self.workdir}"] if self.workdir else []),
            *(["--entrypoint=", "--no-healthcheck"] if grading else []),
        ]
        # These are for the ENTRYPOINT, and can hold no line break. Each command is given all variables anew.
        lines = "".join(f"{key}={value}\n" for key, value in self.env.items() if value.isprintable()).encode()
        await uninterrupted(
            docker("run", "--detach", *options, "--env-file=/dev/stdin", self.image.id, *_IDLE, given=lines)
        )

    async def _start_with_services(self, name: str, network: bool, grading: bool) -> None:
        assert self.services
        limits = self.limits
        main: compose.Model = {
            "image": self.image.name,
            "container_name": name,
            "command": _IDLE,
            "environment": {key: value.replace("$", "$$") for key, value in self.env.items()},
            "mem_limit": f"{limits.memory_mb}m",
            "memswap_limit": f"{limits.memory_mb}m",
            "pids_limit": limits.processes,
            **({"cpus": limits.cpus} if limits.cpus else {}),
            **({"working_dir": self.workdir} if self.workdir else {}),
            **({"entrypoint": [], "healthcheck": {"disable": True}} if grading else {}),
        }
        file = compose.for_one_sandbox(
            self.services, main, ownership.labels(name), network=network, alone=grading
        )
        project, env = ("compose", "--project-name", name, "--file", "-"), compose.client_env()
        await uninterrupted(docker(*project, "create", given=file, env=env))
        wait = () if grading else ("--wait",)  # Compose refuses to wait for a check that is turned off
        try:
            async with running_time.timeout(_SERVICES_SEC):
                await docker(*project, "up", "--detach", *wait, "--no-recreate", given=file, env=env)
        except TimeoutError:
            raise SandboxError(f"The task's services were not ready within {_SERVICES_SEC} s.") from None
        except SandboxError as error:
            logs = (await docker(*project, "logs", "--tail=10", given=file, env=env)).decode(errors="replace")
            raise SandboxError(
                f"The task's services did not start: {error!s:.1500}\n{logs[-2000:]}"
            ) from None

    def _describe(self, name: str, found: Json, restored_links: Sequence[str] | None) -> _Container:
        mounts = {mount["Destination"].rstrip("/"): mount for mount in found["Mounts"]}
        volumes = sorted(path for path, mount in mounts.items() if mount["Type"] == "volume" and mount["RW"])
        return _Container(
            sandbox=name,
            id=found["Id"],
            workdir=found["Config"]["WorkingDir"] or "/",
            user=self.user,
            image_user=found["Config"]["User"],
            env=self.env,
            volumes=volumes,
            other_mounts=[path for path in mounts if path not in volumes],
            restored_links=restored_links,
        )


async def _inspect_running(name: str) -> Json:
    """What the engine says of a container, which must be running."""
    found: Json = json.loads(await docker("container", "inspect", name))[0]
    if not found["State"]["Running"]:
        raise SandboxError("The container ended at once. Its ENTRYPOINT must end by running its arguments.")
    return found


class DockerSandbox:
    """The `Sandbox` of the Docker back end, which runs each command with `docker exec`."""

    def __init__(self, container: _Container, cleanup: AsyncExitStack) -> None:
        self._container = container
        self._id = container.id
        self._cleanup = cleanup
        self._files = cleanup.enter_context(ExitStack())
        self._held: list[HeldFile] = []
        self._relays: list[str] = []
        cleanup.push_async_callback(self._remove_relays)
        self._memory_kills = self._pauses = 0
        self._stopped = self._killed = False
        self._unpaused = asyncio.Event()
        self._unpaused.set()
        self._private = PrivateFolders(container.id, self._unpaused.wait)

    async def run(
        self,
        command: str,
        *,
        timeout_sec: float,
        env: Mapping[str, str] | None = None,
        private: Mapping[str, Folder] | None = None,
        user: str | None = None,
    ) -> CommandResult:
        folders = {
            path: folder for path, folder in (private or {}).items() if isinstance(folder, CopiedFolder)
        }
        user = self._container.user if user is None else user
        variables, workdir = {**self._container.env, **(env or {})}, self._container.workdir
        is_root = (user or self._container.image_user) in _ROOT_USERS  # its own shell can make the folders
        while True:
            await self._unpaused.wait()
            if self._stopped:
                raise SandboxError("the sandbox has been stopped")
            pauses = self._pauses
            # The engine starts the shell while the folders are being copied in.
            async with (
                waiting_shell(self._id, user) as shell,
                self._private.in_place(
                    folders, partial(prepare, shell) if is_root else partial(as_root, self._id)
                ),
            ):
                started = time.monotonic()
                result = await execute(shell, command, variables, workdir, timeout_sec)
                seconds = time.monotonic() - started
            if result.began or pauses == self._pauses:  # a paused container refuses a new command
                break
        if not result.finished and (self._stopped or not await self._is_running()):
            raise SandboxError("the sandbox ended by itself")
        return CommandResult(result.output, result.exit_code, seconds, self._killed_for(result))

    def _killed_for(self, result: ExecResult) -> KillReason | None:
        for_memory = result.memory_kills > self._memory_kills and result.exit_code == KILLED
        self._memory_kills = max(self._memory_kills, result.memory_kills)
        return "timeout" if result.timed_out else "memory" if for_memory else None

    async def _is_running(self) -> bool:
        return await docker_words("inspect", "--format", "{{.State.Running}}", self._id) == ["true"]

    async def folder(self, archive: Path | None = None) -> CopiedFolder:
        return CopiedFolder(archive, self._files)

    async def file(self, path: str) -> HeldFile | None:
        held = await HeldFile.open(self._id, path, self._unpaused.wait)
        self._cleanup.push_async_callback(end, held.holder)
        self._held.append(held)
        return held if await held.is_held() else None

    async def read_from_service(self, service: str, path: str, limit: int) -> bytes:
        wanted = {"project": self._container.sandbox, "service": service}
        filters = (f"--filter=label=com.docker.compose.{key}={value}" for key, value in wanted.items())
        if not (running := await docker_words("ps", "--quiet", *filters)):
            raise SandboxError(f"The service {service} has ended, so its {path} can't be read.")
        return await as_root(running[0], '[ ! -f "$1" ] || head -c "$2" "$1"', path, str(limit))

    def listen(self, serve: Callable[[], asyncio.Protocol]) -> AbstractAsyncContextManager[int]:
        self._relays.append(name := f"{self._container.sandbox}-relay-{uuid.uuid4().hex[:8]}")
        return _relay(name, self._container.sandbox, self._id, serve)

    async def _remove_relays(self) -> None:
        if self._relays:
            with suppress(SandboxError, OSError):  # a later run clears them
                await uninterrupted(ownership.remove_containers(*self._relays))

    async def remove_links_into(self, paths: Sequence[str]) -> list[str]:
        names = self._container.restored_links
        if names is None:
            names = list(await snapshots.changes(self._id))
        if not names:
            return []
        given = b"".join(b"/" + os.fsencode(name) + b"\0" for name in names)
        removed = await as_root(self._id, _REMOVE_LINKS, *paths, "/proc", given=given)
        return [link.decode(errors="replace") for link in removed.split(b"\0") if link]

    async def place_link(self, path: str, target: str) -> None:
        self._private.links[path] = target

    async def stop(self) -> None:
        self._stopped = True
        await self._unpaused.wait()
        if holders := [held.pid for held in self._held if held.pid]:
            # A held file has yet to get its true content back, so the container and holders must stay.
            with suppress(SandboxError):
                await as_root(self._id, _KILL_ALL_BUT, *holders)
                return
        await self._kill()

    async def _kill(self) -> None:
        if self._killed:
            return
        async with task_group() as group:
            group.create_task(docker("wait", self._id))
            try:
                await docker("kill", self._id)
            except SandboxError:
                if await self._is_running():
                    raise
        self._killed = True

    async def freeze(self, archive: Path) -> Snapshot:
        started, self._stopped = time.monotonic(), True
        await self._kill()
        lag = time.monotonic() - started
        await self._save(archive)
        return Snapshot(lag, [])

    async def snapshot_running(self, archive: Path) -> Snapshot:
        started = time.monotonic()
        self._unpaused.clear()
        self._pauses += 1
        try:
            await uninterrupted(docker("pause", self._id))
            lag = time.monotonic() - started
            await self._save(archive)
            return Snapshot(lag, [])
        finally:
            try:
                with suppress(SandboxError):
                    await uninterrupted(docker("unpause", self._id))
            finally:
                self._unpaused.set()

    async def _save(self, archive: Path) -> None:
        without = (*self._container.other_mounts, *self._private.paths)
        await snapshots.save(self._id, archive, self._container.volumes, without)

    async def resource_usage(self) -> None:
        return None

    async def attach_audit(self, control_socket: int, workspace: int, with_checks: bool = False) -> None:
        raise AuditUnavailable("the Docker sandbox can't tell whose command touched a file")

    def view_for(self, agent: int, queued: Callable[[float], None]) -> "DockerSandbox":
        return self


@asynccontextmanager
async def _relay(
    name: str, sandbox: str, container: str, serve: Callable[[], asyncio.Protocol]
) -> AsyncIterator[int]:
    """Give a port on a container's network, whose connections the host answers with `serve`.

    A relay container listens there, and passes the connections over the `docker` command's own streams. It
    shares only the network with the agent, who can neither see nor kill it.
    """

    async def connect() -> multiplex.Streams:
        ours, theirs = socket.socketpair()
        await asyncio.get_running_loop().connect_accepted_socket(serve, theirs)
        return await asyncio.open_connection(sock=ours)

    labels = ownership.label_options(sandbox)
    options = ("--interactive", f"--name={name}", f"--network=container:{container}", *labels)
    confined = ("--cap-drop=ALL", "--read-only", "--user=65534", "--log-driver=none", "--memory=512m")
    program = ("python", "-Ic", Path(multiplex.__file__).read_text())
    await uninterrupted(docker("create", *options, *confined, RELAY_IMAGE, *program))
    process = await spawn("start", "--attach", "--interactive", name)
    assert process.stdin and process.stdout
    try:
        if not (port := (await process.stdout.readline()).strip()).isdigit():
            stderr = (await process.communicate(b""))[1].decode(errors="replace")
            raise SandboxError(f"The relay to the gateway did not start: {stderr[-1000:]}")
        forwarding = asyncio.create_task(multiplex.Multiplexer(process.stdout, process.stdin).run(connect))
        try:
            yield int(port)
            if forwarding.done():  # otherwise the agent would be blamed for it
                raise SandboxError("The relay to the gateway ended by itself.")
        finally:
            forwarding.cancel()
            await asyncio.wait([forwarding])
    finally:
        await uninterrupted(end(process))
