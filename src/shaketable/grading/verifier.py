"""Run a task's tests on an agent's work."""

import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from shaketable.core.errors import SandboxError
from shaketable.core.events import Emit, Graded
from shaketable.core.sandbox import Environment, Sandbox
from shaketable.grading.rewards import BadReward, primary, read_rewards

TRIES = 2
_TESTS, _LOGS = "/tests", "/logs/verifier"


@dataclass(frozen=True)
class Verifier:
    episode: int
    tests: Path  # an archive
    timeout_sec: float
    env: Mapping[str, str]
    network: bool
    primary_score: str | None
    emit: Emit

    async def grade_snapshot(self, environment: Environment, snapshot: Path) -> Graded:
        async def in_a_fresh_sandbox() -> Graded:
            async with environment.start(network=self.network, snapshot=snapshot, grading=True) as sandbox:
                return await self._verify(sandbox, live=False)

        return await self._try(in_a_fresh_sandbox, live=False)

    async def grade_live(self, sandbox: Sandbox) -> Graded:
        return await self._try(partial(self._verify, sandbox, live=True), live=True)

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
        removed = await sandbox.remove_links_into([_TESTS, _LOGS])
        # The reward folder is new and seen by no one else, so a planted reward is never read.
        private = {_TESTS: await sandbox.folder(self.tests), _LOGS: await sandbox.folder()}
        done = await sandbox.run(
            f"{_TESTS}/test.sh", timeout_sec=self.timeout_sec, env=self.env, private=private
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
