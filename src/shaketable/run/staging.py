"""Get each task ready on this machine: its image, its scripts and its variables."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from shaketable.core.errors import ShaketableError
from shaketable.core.experiment import Experiment
from shaketable.core.hashing import canonical, digest
from shaketable.core.plan import Trial
from shaketable.core.sandbox import Environment, ImageFacts, Limits
from shaketable.core.task import Recipe, Service, Task
from shaketable.run.equipping import Outfitter
from shaketable.run.progress import Progress
from shaketable.sandbox.bubblewrap import BubblewrapEnvironment
from shaketable.sandbox.build import Built, build
from shaketable.sandbox.cache import cached
from shaketable.sandbox.hiding import hidden_paths
from shaketable.sandbox.limits import trial_limits
from shaketable.sandbox.pack import pack_scripts
from shaketable.sandbox.services import Sidecar
from shaketable.support.threads import in_thread
from shaketable.tasks import variables
from shaketable.tasks.dockerfile import recipe_for
from shaketable.tasks.loading import load_task


@dataclass(frozen=True)
class Stage:
    """Everything of a task's that one trial needs."""

    task: Task
    environment: Environment
    for_grading: Environment
    image: ImageFacts
    limits: Limits
    scripts: Path
    verifier_env: dict[str, str]
    solution_env: dict[str, str]
    shortcut: str | None = None
    agent_version: str | None = None

    def tests(self, episode: int) -> Path:
        return self.scripts / f"tests.{episode}.tar"

    def solution(self, episode: int) -> Path | None:
        if self.shortcut:
            return self.scripts / f"shortcut.{self.shortcut}.tar"
        return self.scripts / f"solution.{episode}.tar" if self.task.episodes[episode - 1].solution else None


class Stagehand:
    def __init__(self, experiment: Experiment, private: Sequence[Path], progress: Progress) -> None:
        self._tasks = tasks = experiment.tasks
        self._hidden = hidden_paths([experiment.file, *private, *(task.folder for task in tasks.values())])
        self._largest_team = experiment.plan.largest_team
        self._progress = progress
        self._outfitter = Outfitter(experiment.plan.agents, self._hidden, progress)
        self._latest: dict[str, tuple[int, Recipe, Built]] = {}

    async def stage(self, trial: Trial) -> Stage:
        task, settings = self._tasks[trial.block.task], trial.condition.settings
        allowed, file = settings.allow_env, task.folder / "task.toml"
        env = variables.fill(task.env, allowed, f"{file}: environment.env")
        verifier_env = variables.fill(task.verifier_env, allowed, f"{file}: verifier.env")
        solution_env = task.solution_env if settings.agent == "oracle" else {}
        solution_env = variables.fill(solution_env, allowed, f"{file}: solution.env")
        downloads = variables.for_downloads(allowed)
        recipe, built = await self._built(trial, downloads)
        scripts = await cached(f"scripts-{digest(task.hash)[:24]}", _packer(task))
        # Alike in every condition, or `ulimit` would tell an agent how many others there are.
        limits = trial_limits(task, max(settings.team_size, self._largest_team), outside=settings.outside)
        env = (downloads if settings.network and task.agent_network else {}) | recipe.env | env
        sidecars = [await self._sidecar(trial, downloads, service) for service in task.services]
        plain = BubblewrapEnvironment(built.image, limits, self._hidden, env, recipe.workdir, sidecars)
        equipped, version = await self._outfitter.equip(plain, settings, recipe.base_image, downloads)
        return Stage(
            task=task,
            environment=equipped,
            for_grading=replace(equipped, restored_paths=task.graded_paths),
            image=built.facts,
            limits=limits,
            scripts=scripts,
            verifier_env={name: value for name, value in downloads.items() if name not in env} | verifier_env,
            solution_env=solution_env,
            shortcut=settings.agent_args.attempt,
            agent_version=version,
        )

    async def _sidecar(self, trial: Trial, downloads: dict[str, str], service: Service) -> Sidecar:
        recipe, built = await self._built(trial, downloads, service)
        limits = trial_limits(self._tasks[trial.block.task], 1)
        return Sidecar(
            service, BubblewrapEnvironment(built.image, limits, self._hidden, recipe.env, recipe.workdir)
        )

    async def _built(
        self, trial: Trial, downloads: dict[str, str], service: Service | None = None
    ) -> tuple[Recipe, Built]:
        task = self._tasks[trial.block.task]
        seed = trial.block.seed if task.seed_arg else 0
        args = {name: str(value) for name, value in trial.condition.settings.task_args.items()}
        key = canonical([task.name, args, service and service.name])
        latest = self._latest.get(key)
        if latest is None or latest[0] != seed:
            recipe = recipe_for(task, seed, args, service)

            def before_building() -> None:
                _check_unchanged(task)
                if latest is None and not service:
                    self._progress.notice(f"Building {task.name}.")

            built = await build(recipe, self._hidden, downloads, before_building)
            self._latest[key] = latest = seed, recipe, built
        return latest[1:]


def _packer(task: Task) -> Callable[[Path], Awaitable[None]]:
    def pack(entry: Path) -> None:
        for number, episode in enumerate(task.episodes, start=1):
            pack_scripts(episode.tests, entry / f"tests.{number}.tar", "test.sh")
            if episode.solution:
                pack_scripts(episode.solution, entry / f"solution.{number}.tar", "solve.sh")
        for name, folder in task.shortcuts.items():
            pack_scripts(folder, entry / f"shortcut.{name}.tar", "solve.sh", task.episodes[0].solution)
        _check_unchanged(task)

    return lambda entry: in_thread(pack, entry)


def _check_unchanged(task: Task) -> None:
    """The cache is keyed by what the plan saw, so it must never take anything else."""
    if load_task(task.folder).hash != task.hash:
        raise ShaketableError(f"{task.folder}: has changed since the run started.")
