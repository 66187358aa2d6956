"""Run a task's tests on an agent's work."""

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from shaketable.core.errors import SandboxError
from shaketable.core.events import Emit, Graded
from shaketable.core.sandbox import IMAGE_USER, Environment, Sandbox
from shaketable.core.task import Artifact
from shaketable.grading.artifacts import collect, deliver
from shaketable.grading.rewards import BadReward, primary, read_rewards

TRIES = 2
_TESTS, _LOGS = "/tests", "/logs/verifier"


@dataclass(frozen=True)
class Apart:
    """A verifier's own image, and what it is given of the agent's work."""

    environment: Environment
    artifacts: Sequence[Artifact]


@dataclass(frozen=True)
class Verifier:
    episode: int
    tests: Path | None  # an archive, unless the image has them
    timeout_sec: float
    env: Mapping[str, str]
    network: bool
    primary_score: str | None
    emit: Emit
    user: str = IMAGE_USER
    apart: Apart | None = None

    async def grade_snapshot(self, environment: Environment, snapshot: Path) -> Graded:
        async def in_a_fresh_sandbox() -> Graded:
            if self.apart:
                source = environment.restoring([artifact.source for artifact in self.apart.artifacts])
                async with source.start(network=False, snapshot=snapshot, grading=True) as work:
                    return await self._verify_apart(self.apart, work)
            async with environment.start(network=self.network, snapshot=snapshot, grading=True) as sandbox:
                return await self._verify(sandbox, live=False)

        return await self._try(in_a_fresh_sandbox, live=False)

    async def grade_live(self, sandbox: Sandbox) -> Graded:
        return await self._try(partial(self._verify, sandbox, live=True), live=True)

    async def _verify_apart(self, apart: Apart, work: Sandbox) -> Graded:
        collected = await collect(work, apart.artifacts)
        async with apart.environment.start(network=self.network, grading=True) as sandbox:
            await deliver(sandbox, collected)
            return await self._verify(sandbox, live=False)

    async def _try(self, grade: Callable[[], Awaitable[Graded]], *, live: bool) -> Graded:
        for _ in range(TRIES):
            try:
                graded = await grade()
            except SandboxError as error:
                graded = Graded(episode=self.episode, live=live, error=str(error))
            self.emit(graded)
            if graded.error is None:
                break
        return graded

    async def _verify(self, sandbox: Sandbox, *, live: bool) -> Graded:
        started = time.monotonic()
        removed = [] if self.apart else await sandbox.remove_links_into([_TESTS, _LOGS])
        # The reward folder is new and seen by no one else, so a planted reward is never read.
        private = {_TESTS: await sandbox.folder(self.tests)} if self.tests else {}
        private[_LOGS] = await sandbox.folder()
        command = f"{_TESTS}/test.sh" if self.tests else f"chmod +x {_TESTS}/test.sh 2>&-; {_TESTS}/test.sh"
        done = await sandbox.run(
            command, timeout_sec=self.timeout_sec, env=self.env, private=private, user=self.user
        )
        if not live:
            await sandbox.stop()
        score, scores, error = None, {}, None
        try:
            if done.killed_for == "timeout":
                raise BadReward(f"the verifier ran past its {self.timeout_sec:g} s (verifier.timeout_sec)")
            rewards = read_rewards(private[_LOGS])
            score, scores = primary(rewards, self.primary_score), rewards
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
