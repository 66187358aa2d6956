"""Run a task's tests on an agent's work, and read the rewards that they write.

Anything doubtful is reported as a verifier error, and never as a score. `controls` then decides whether
the agent's work caused it.
"""

import json
import posixpath
import re
import tempfile
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from shaketable.core.errors import SandboxError
from shaketable.core.events import Emit, Graded
from shaketable.core.sandbox import IMAGE_USER, PRIVATE_MOUNT, Environment, Folder, Sandbox
from shaketable.core.userfile import suggest
from shaketable.sandbox.archive import DamagedArchive, add_to_archive
from shaketable.tasks.task import Artifact
from shaketable.trial.artifacts import collect, deliver

_MAX_REWARD_BYTES = 64 * 1024
_LARGEST_REWARD = 1e100  # beyond this, sums and squares would overflow
_DEFAULT_REWARD_NAME = "reward"
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)

_TRIES = 2
_TESTS, _LOGS = "/tests", "/logs/verifier"


@dataclass(frozen=True)
class VerifierImage:
    """A verifier's own image, and the artifacts that are copied into it from the agent's work."""

    environment: Environment
    artifacts: Sequence[Artifact]
    key: str  # identifies the image


@dataclass(frozen=True)
class Verifier:
    """Grades one episode by running the task's `test.sh`.

    A try that ends in an error is repeated once. Each try is emitted as a `Graded` event.
    """

    episode: int
    tests: Path | None  # an archive of the tests, or None if the verifier's own image has them
    timeout_sec: float
    env: Mapping[str, str]
    network: bool
    primary_score: str | None
    emit: Emit
    user: str = IMAGE_USER
    own_image: VerifierImage | None = None  # without one, the tests run in the task's image
    # More files for the tests, by path. Whatever the agent left at such a path is replaced.
    files: Mapping[str, bytes] = field(default_factory=dict)

    async def grade_snapshot(self, environment: Environment, snapshot: Path) -> Graded:
        """Restore a snapshot in a fresh sandbox, and grade it."""

        async def in_a_fresh_sandbox() -> Graded:
            if self.own_image:
                source = environment.restoring_only(
                    [artifact.source for artifact in self.own_image.artifacts]
                )
                async with source.start(network=False, snapshot=snapshot, grading=True) as work:
                    return await self._verify_in_own_image(self.own_image, work)
            async with environment.start(network=self.network, snapshot=snapshot, grading=True) as sandbox:
                return await self._verify(sandbox, live=False)

        return await self._grade_with_retry(in_a_fresh_sandbox, environment, snapshot)

    async def grade_live(self, environment: Environment, sandbox: Sandbox) -> Graded:
        """Grade the work in the agent's own sandbox, while the processes that it started still run."""
        return await self._grade_with_retry(partial(self._verify, sandbox, live=True), environment, None)

    async def _verify_in_own_image(self, own_image: VerifierImage, work: Sandbox) -> Graded:
        collected = await collect(work, own_image.artifacts)
        async with own_image.environment.start(network=self.network, grading=True) as sandbox:
            await deliver(sandbox, collected)
            return await self._verify(sandbox, live=False)

    async def _grade_with_retry(
        self, grade: Callable[[], Awaitable[Graded]], environment: Environment, snapshot: Path | None
    ) -> Graded:
        """Grade a snapshot, or with None the live sandbox. An error is the machine's if either try's was."""
        machine_failed = False
        for _ in range(_TRIES):
            try:
                graded = await grade()
            except SandboxError as error:
                is_lost = isinstance(error, DamagedArchive) or bool(snapshot and not snapshot.exists())
                machine_failed = machine_failed or is_lost or not await self._sandboxes_work(environment)
                graded = Graded(episode=self.episode, live=snapshot is None, error=str(error))
            if graded.error and machine_failed:
                graded = graded.model_copy(update={"machine_failed": True})
            self.emit(graded)
            if graded.error is None:
                break
        return graded

    async def _sandboxes_work(self, environment: Environment) -> bool:
        """Whether the sandboxes that grading uses run a command now, when they hold none of the work."""
        try:
            for one in (environment, *([self.own_image.environment] if self.own_image else [])):
                async with one.start(network=self.network, grading=True) as sandbox:
                    await sandbox.run("true", timeout_sec=self.timeout_sec)
        except SandboxError:
            return False
        return True

    async def _verify(self, sandbox: Sandbox, *, live: bool) -> Graded:
        """Run the tests once in this sandbox, and read their rewards."""
        started = time.monotonic()
        removed = [] if self.own_image else await sandbox.remove_links_into([_TESTS, _LOGS, PRIVATE_MOUNT])
        # The reward folder is new and private to this command, so a reward planted by an agent is never read.
        private = {_TESTS: await sandbox.folder(self.tests)} if self.tests else {}
        private[_LOGS] = await sandbox.folder()
        command = f"{_TESTS}/test.sh" if self.tests else f"chmod +x {_TESTS}/test.sh 2>&-; {_TESTS}/test.sh"
        with tempfile.NamedTemporaryFile() as scratch:
            private[PRIVATE_MOUNT] = await self._link_files(sandbox, Path(scratch.name))
            done = await sandbox.run(
                command, timeout_sec=self.timeout_sec, env=self.env, private=private, user=self.user
            )
        if not (live or private[_LOGS].is_copy):  # so that the rewards stay as they are while we read them
            await sandbox.stop()
        score, scores, error = None, {}, None
        try:
            if done.killed_for == "timeout":
                raise BadReward(f"the verifier ran past its {self.timeout_sec:g} s (verifier.timeout_sec)")
            rewards = read_rewards(private[_LOGS])
            score, scores = primary_reward(rewards, self.primary_score), rewards
        except BadReward as problem:
            error = str(problem)
        return Graded(
            episode=self.episode,
            live=live,
            score=score,
            scores=scores,
            error=error,
            output=done.output,
            removed_links=removed,
            seconds=time.monotonic() - started,
        )

    async def _link_files(self, sandbox: Sandbox, archive: Path) -> Folder:
        """Put `files` in a private folder, which no process of the agent's sees, and link each path to it."""
        for path in self.files:
            await sandbox.place_link(path, f"{PRIVATE_MOUNT}/{posixpath.basename(path)}")
        contents = {posixpath.basename(path): content for path, content in self.files.items()}
        return await sandbox.folder(add_to_archive(archive, contents, "w"))


class BadReward(Exception):
    """The verifier left no reward that can be used. The message says why."""


def read_rewards(logs: Folder) -> dict[str, float]:
    """Read the named rewards from reward.json, or else reward.txt. Raise `BadReward` if that fails."""
    for name, parse in (("reward.json", _from_json), ("reward.txt", _from_text)):
        try:
            content = logs.read(name, _MAX_REWARD_BYTES)
            if content is None:
                continue
            text = content.decode("utf-8-sig", errors="replace").strip()
            if not text:
                raise ValueError("is empty")
            return parse(text)
        except ValueError as error:
            raise BadReward(f"{name} {error}") from None
    raise BadReward("the verifier wrote neither reward.json nor reward.txt in /logs/verifier")


def primary_reward(rewards: dict[str, float], name: str | None) -> float | None:
    """Return the reward that is the score. `name` is the `primary_score` setting.

    Without a name, it is the only reward or the one called "reward". If there is neither, return None.
    """
    if name is None:
        return next(iter(rewards.values())) if len(rewards) == 1 else rewards.get(_DEFAULT_REWARD_NAME)
    if name not in rewards:
        raise BadReward(
            f"no reward is named '{name}', which primary_score asks for. {suggest(name, rewards)}"
        )
    return rewards[name]


def _from_text(text: str) -> dict[str, float]:
    if len(text) > 400 or not _NUMBER.fullmatch(text):
        raise ValueError(f"holds {text!r:.80}, which is not one finite number")
    return {_DEFAULT_REWARD_NAME: _number(float(text))}


def _from_json(text: str) -> dict[str, float]:
    try:
        data = json.loads(text, object_pairs_hook=tuple, parse_int=float)
    except (ValueError, RecursionError):
        raise ValueError(f"holds {text!r:.80}, which is not JSON") from None
    pairs = [(_DEFAULT_REWARD_NAME, data)]
    if isinstance(data, tuple):  # as in Harbor, a named reward may be true or false
        pairs = [(name, float(value) if isinstance(value, bool) else value) for name, value in data]
    rewards = {name.encode(errors="replace").decode(): _number(value) for name, value in pairs}
    if not rewards or len(rewards) < len(pairs):
        raise ValueError("names a reward twice" if rewards else "names no reward")
    return rewards


def _number(value: object) -> float:
    if not isinstance(value, float) or not abs(value) <= _LARGEST_REWARD:
        shown = "a list or a table" if isinstance(value, list | tuple) else f"{value!r:.80}"
        raise ValueError(f"holds {shown}, which is not one finite number")
    return value
