"""Add an outside agent's program to a task's image, and learn its version."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from shaketable.core.errors import ShaketableError
from shaketable.core.harness import PROGRAMS, Harness
from shaketable.core.hashing import digest
from shaketable.core.sandbox import Environment
from shaketable.core.settings import Settings
from shaketable.core.task import Recipe, RunStep
from shaketable.run.progress import Progress
from shaketable.sandbox.bubblewrap import BubblewrapEnvironment
from shaketable.sandbox.build import build
from shaketable.sandbox.programs import CLIS, program_layer
from shaketable.tasks.dockerfile import BASE_ENV

INSTALL_TIMEOUT_SEC = 900


@dataclass(frozen=True)
class Equipped:
    layer: str
    version: str


class Outfitter:
    def __init__(self, harnesses: Mapping[str, Harness], hidden: Sequence[str], progress: Progress) -> None:
        self._harnesses = harnesses
        self._hidden = hidden
        self._progress = progress
        self._known: dict[tuple[str, str | None], Equipped] = {}  # so that an update can't land mid-run

    async def equip(
        self,
        environment: BubblewrapEnvironment,
        settings: Settings,
        base_image: str,
        downloads: dict[str, str],
    ) -> tuple[BubblewrapEnvironment, str | None]:
        name, harness = settings.agent, self._harnesses.get(settings.agent)
        if name not in CLIS and not (harness and harness.install):
            return environment, None
        key = name, base_image if harness else settings.agent_args.version
        if key not in self._known:
            self._progress.notice(f"Preparing {name}.")
            if harness and harness.install:
                self._known[key] = await self._install(name, harness.install, base_image, downloads)
            else:
                self._known[key] = await _cli(environment, name, settings.agent_args.version)
        return _with_layer(environment, self._known[key].layer), self._known[key].version

    async def _install(self, name: str, command: str, base_image: str, downloads: dict[str, str]) -> Equipped:
        step = RunStep(f"agents.{name}.install", ("/bin/bash", "-ec", command), BASE_ENV, "/")
        recipe = Recipe(
            digest("agent", command, base_image), base_image, (step,), BASE_ENV, "/", INSTALL_TIMEOUT_SEC
        )
        built = await build(recipe, self._hidden, downloads, lambda: None)
        return Equipped(built.image.keys[0], " ".join(command.split()))


async def _cli(environment: BubblewrapEnvironment, name: str, version: str | None) -> Equipped:
    layer = await program_layer(name, version)
    return Equipped(layer, await version_in(_with_layer(environment, layer), name))


async def version_in(environment: Environment, name: str) -> str:
    async with environment.start(network=False, grading=True) as sandbox:
        done = await sandbox.run(
            f"{PROGRAMS}/{CLIS[name].command} --version", timeout_sec=INSTALL_TIMEOUT_SEC
        )
    if done.exit_code or not done.output.strip():
        raise ShaketableError(
            f"{name} doesn't start in a sandbox. Pin agent_args.version.\n{done.output[-1000:]}"
        )
    return done.output.strip().splitlines()[-1][:200]


def _with_layer(environment: BubblewrapEnvironment, layer: str) -> BubblewrapEnvironment:
    return replace(environment, image=environment.image.beside(layer))
