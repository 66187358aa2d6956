"""What comes before an episode's agents: the step's files, its setup.sh, and the health checks."""

import asyncio
import time
from pathlib import Path

from shaketable.core.sandbox import ROOT, STAGING, Sandbox
from shaketable.core.task import Episode, Healthcheck

_SHOWN_CHARACTERS = 1000


async def set_up(sandbox: Sandbox, episode: Episode, files: Path | None, timeout_sec: float) -> str | None:
    """What went wrong, if anything did."""
    if episode.files:
        private = {STAGING: await sandbox.folder(files)}
        done = await sandbox.run(f"cp -Rf {STAGING}/. .", timeout_sec=timeout_sec, private=private, user=ROOT)
        if not done.exit_code and (episode.files / "setup.sh").exists():
            done = await sandbox.run("bash ./setup.sh", timeout_sec=timeout_sec)
        if done.exit_code:
            return f"the step's setup failed with status {done.exit_code}: {done.output[-_SHOWN_CHARACTERS:]}"
    for check in episode.healthchecks:
        if problem := await _wait_for(sandbox, check):
            return problem
    return None


async def _wait_for(sandbox: Sandbox, check: Healthcheck) -> str | None:
    grace_ends, failures = time.monotonic() + check.start_period_sec, 0
    while True:
        starting = time.monotonic() < grace_ends
        done = await sandbox.run(check.command, timeout_sec=check.timeout_sec)
        if not done.exit_code:
            return None
        failures += not starting
        if failures >= check.retries:
            return f"the healthcheck `{check.command}` failed: {done.output[-_SHOWN_CHARACTERS:]}"
        await asyncio.sleep(check.start_interval_sec if starting else check.interval_sec)
