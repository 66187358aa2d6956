"""Which sandbox a trial gets, where its experiment names none."""

import platform
import shutil
from collections.abc import Mapping
from typing import Literal

from shaketable.core.errors import SandboxError
from shaketable.core.settings import Settings
from shaketable.core.task import Task
from shaketable.run.progress import Progress
from shaketable.sandbox.diagnosis import check_docker, why_not_bubblewrap

Kind = Literal["bubblewrap", "docker"]


class Chooser:
    def __init__(self, progress: Progress, earlier: Mapping[str, Kind]) -> None:
        """`earlier` is what was chosen for each task when the run began, and it stands."""
        self._progress = progress
        self._earlier = earlier
        self._usual: Kind | None = None

    async def choose(self, task: Task, settings: Settings) -> Kind:
        if settings.sandbox != "auto":
            return settings.sandbox
        if task.needs_docker:
            return "docker"
        if task.name in self._earlier:
            return self._earlier[task.name]
        if self._usual is None:
            self._usual = await self._for_this_machine()
        return self._usual

    async def _for_this_machine(self) -> Kind:
        if (platform.system() == "Linux" and not shutil.which("docker")) or not (
            why := await why_not_bubblewrap()
        ):
            return "bubblewrap"
        if not (docker := await check_docker()).passed:
            raise SandboxError(
                f"No sandbox can run here.\n{why}\ndocker: {docker.detail}\n"
                "`shaketable doctor` says how to mend either."
            )
        self._progress.notice(f"Using Docker, since bubblewrap can't run here ({why}).")
        return "docker"
