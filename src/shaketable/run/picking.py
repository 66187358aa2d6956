"""Pick one of a team's separate workspaces. The rule is fixed in the plan, and never sees the tests."""

import math
import shutil
from pathlib import Path

from shaketable.core.hashing import uniform
from shaketable.core.plan import Trial
from shaketable.core.sandbox import Environment
from shaketable.core.team import Pick
from shaketable.record.layout import copy_of
from shaketable.run.machine import cores
from shaketable.support.threads import several_at_a_time


def candidates(trial: Trial) -> list[int]:
    """Drawn before the work, so that nothing which an agent does can get it a place."""
    settings = trial.condition.settings
    drawn = sorted(range(settings.team_size), key=lambda agent: uniform("pick", trial.block.seed, agent))
    return drawn[: settings.pick.candidates if settings.pick.command else 1]


async def merits_of(trial: Trial, environment: Environment, archive: Path) -> dict[int, float | None]:
    drawn, pick = candidates(trial), trial.condition.settings.pick
    merits = await several_at_a_time(
        cores(), lambda agent: _merit(pick, environment, copy_of(archive, agent)), drawn
    )
    return dict(zip(drawn, merits, strict=True))


def best_of(merits: dict[int, float | None]) -> int:
    """A tie goes to the one that was drawn first."""
    return max(merits, key=lambda agent: -math.inf if (merit := merits[agent]) is None else merit)


def adopt(archive: Path, agent: int) -> None:
    partial = archive.with_suffix(".partial")
    shutil.copyfile(copy_of(archive, agent), partial)
    partial.replace(archive)


async def _merit(pick: Pick, environment: Environment, snapshot: Path) -> float | None:
    if pick.command is None:
        return None
    async with environment.start(network=False, snapshot=snapshot, grading=True) as sandbox:
        done = await sandbox.run(pick.command, timeout_sec=pick.timeout_sec)
    try:
        merit = float(done.output.split()[-1])
    except (IndexError, ValueError):
        return None
    return merit if math.isfinite(merit) and not done.killed_for else None
