"""Get each task ready on this machine: its image, its scripts and its variables."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from shaketable.core.errors import ShaketableError
from shaketable.core.experiment import Experiment
from shaketable.core.hashing import digest
from shaketable.core.plan import Trial
from shaketable.core.sandbox import Environment, ImageFacts, Limits
from shaketable.core.settings import Settings
from shaketable.core.task import Task
from shaketable.grading.verifier import Apart
from shaketable.run.bubblewrap_staging import BubblewrapStaging
from shaketable.run.choosing import Chooser
from shaketable.run.docker_staging import DockerStaging
from shaketable.run.orders import Order
from shaketable.run.progress import Progress
from shaketable.sandbox.cache import cached
from shaketable.sandbox.hiding import hidden_paths
from shaketable.sandbox.limits import trial_limits
from shaketable.sandbox.pack import pack_scripts
from shaketable.support.threads import in_thread
from shaketable.tasks import variables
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
    verifier_envs: list[dict[str, str]]  # one for each episode
    solution_env: dict[str, str]
    shortcut: str | None = None
    agent_version: str | None = None
    apart: dict[int, Apart] = field(default_factory=dict)  # by episode

    def tests(self, episode: int) -> Path | None:
        separate = self.task.episodes[episode - 1].separate
        return None if separate and separate.holds_tests else self.scripts / f"tests.{episode}.tar"

    def files(self, episode: int) -> Path | None:
        return self.scripts / f"files.{episode}.tar" if self.task.episodes[episode - 1].files else None

    def solution(self, episode: int) -> Path | None:
        if self.shortcut:
            return self.scripts / f"shortcut.{self.shortcut}.tar"
        return self.scripts / f"solution.{episode}.tar" if self.task.episodes[episode - 1].solution else None


class Stagehand:
    def __init__(
        self,
        experiment: Experiment,
        private: Sequence[Path],
        progress: Progress,
        earlier: Mapping[str, ImageFacts] | None = None,
    ) -> None:
        """`earlier` holds each task's image in a run that has begun."""
        self._tasks = tasks = experiment.tasks
        hidden = hidden_paths([experiment.file, *private, *(task.folder for task in tasks.values())])
        self._largest_team = experiment.plan.largest_team
        self._chooser = Chooser(progress, {name: image.sandbox for name, image in (earlier or {}).items()})
        self._bubblewrap = BubblewrapStaging(experiment.plan.agents, hidden, progress)
        self._docker = DockerStaging(experiment.plan.agents, progress)

    async def stage(self, trial: Trial) -> Stage:
        task, settings = self._tasks[trial.block.task], trial.condition.settings
        allowed, file = settings.allow_env, task.folder / "task.toml"
        solution_env = task.solution_env if settings.agent == "oracle" else {}
        solution_env = variables.fill(solution_env, allowed, f"{file}: solution.env")
        downloads = variables.for_downloads(allowed)
        kind = await self._chooser.choose(task, settings)
        prepare = self._docker.prepare if kind == "docker" else self._bubblewrap.prepare

        def order(setting: Task, settings: Settings, team_size: int) -> Order:
            return Order(
                task=setting,
                settings=settings,
                seed=trial.block.seed if setting.seed_arg else 0,
                args={name: str(value) for name, value in trial.condition.settings.task_args.items()},
                limits=trial_limits(setting, team_size, outside=settings.outside),
                downloads=downloads,
                base_env=downloads if settings.network and setting.agent_network else {},
                env=variables.fill(setting.env, allowed, f"{file}: environment.env"),
                check_unchanged=partial(_check_unchanged, task),
            )

        # Alike in every condition, or `ulimit` would tell an agent how many others there are.
        ready = await prepare(order(task, settings, max(settings.team_size, self._largest_team)))
        apart, verifier_envs = {}, []
        for number, episode in enumerate(task.episodes, start=1):
            graded_in = ready
            if episode.separate:
                graded_in = await prepare(order(episode.separate.setting, Settings(agent="nop"), 1))
                apart[number] = Apart(graded_in.environment, episode.separate.artifacts)
            own = variables.fill(task.verifier_env | episode.verifier_env, allowed, f"{file}: verifier.env")
            verifier_envs.append({k: v for k, v in downloads.items() if k not in graded_in.env} | own)
        return Stage(
            task=task,
            environment=ready.environment,
            for_grading=ready.environment.restoring(task.graded_paths),
            image=ready.image,
            limits=ready.limits,
            scripts=await cached(f"scripts-{digest(task.hash)[:24]}", _packer(task)),
            verifier_envs=verifier_envs,
            solution_env=solution_env,
            shortcut=settings.agent_args.attempt,
            agent_version=ready.agent_version,
            apart=apart,
        )


def _packer(task: Task) -> Callable[[Path], Awaitable[None]]:
    def pack(entry: Path) -> None:
        for number, episode in enumerate(task.episodes, start=1):
            pack_scripts(episode.tests, entry / f"tests.{number}.tar", "test.sh", episode.shared_tests)
            if episode.files:
                pack_scripts(episode.files, entry / f"files.{number}.tar", "setup.sh")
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
