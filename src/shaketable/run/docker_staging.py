"""Get a task ready under Docker: its images, its services and its outside agent."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from shaketable.core.errors import ShaketableError
from shaketable.core.harness import Harness
from shaketable.core.hashing import canonical, digest
from shaketable.core.sandbox import IMAGE_USER, ImageFacts
from shaketable.core.settings import Settings
from shaketable.core.task import Task
from shaketable.run.equipping import INSTALL_TIMEOUT_SEC, version_in
from shaketable.run.orders import Order, Ready
from shaketable.run.progress import Progress
from shaketable.sandbox.cache import cache_root
from shaketable.sandbox.docker import client, compose, images, ownership
from shaketable.sandbox.docker.environment import DockerEnvironment
from shaketable.sandbox.docker.relay import RELAY_IMAGE
from shaketable.sandbox.image import FILES
from shaketable.sandbox.programs import CLIS, program_layer
from shaketable.tasks.files import LITTER

_Built = tuple[images.DockerImage, compose.Model | None]


class DockerStaging:
    def __init__(self, harnesses: Mapping[str, Harness], progress: Progress) -> None:
        self._harnesses = harnesses
        self._progress = progress
        self._cores = 0
        self._latest: dict[str, tuple[int, _Built]] = {}
        self._layers: dict[tuple[str, str | None], str] = {}  # so that an update can't land mid-run
        self._versions: dict[str, str] = {}

    async def prepare(self, order: Order) -> Ready:
        if not self._cores:
            self._cores = (await client.engine())[1]
            if await ownership.clear_orphans():
                self._progress.notice("Removed the containers that a killed run had left.")
        task, (image, services) = order.task, await self._built(order)
        limits = order.limits.model_copy(update={"cpus": task.cpus and min(task.cpus, self._cores)})
        env = order.base_env | order.env
        plain = DockerEnvironment(image, limits, env, task.workdir, task.agent_user or IMAGE_USER, services)
        equipped, version = await self._equip(plain, order.settings, order.downloads)
        facts = ImageFacts(
            key=f"image-{digest(image.name, image.id)[:16]}",
            base_image=image.name,
            sandbox="docker",
            docker_id=image.id,
        )
        return Ready(equipped, facts, limits, env, version)

    async def _built(self, order: Order) -> _Built:
        task = order.task
        key = canonical([str(task.context), task.environment_hash, order.args, digest(order.env)])
        latest = self._latest.get(key)
        if latest is None or latest[0] != order.seed:
            announced = latest is not None

            def before_building() -> None:
                nonlocal announced
                order.check_unchanged()
                if not announced:
                    self._progress.notice(f"Building {task.name} with Docker.")
                announced = True

            self._latest[key] = latest = order.seed, await _build(order, before_building)
        return latest[1]

    async def _equip(
        self, plain: DockerEnvironment, settings: Settings, downloads: dict[str, str]
    ) -> tuple[DockerEnvironment, str | None]:
        name, harness = settings.agent, self._harnesses.get(settings.agent)
        if harness or name in CLIS:
            await images.pull(RELAY_IMAGE)
        if harness and harness.install:
            image = await images.with_command(plain.image, harness.install, downloads, INSTALL_TIMEOUT_SEC)
            return replace(plain, image=image), " ".join(harness.install.split())
        if name not in CLIS:
            return plain, None
        if (key := (name, settings.agent_args.version)) not in self._layers:
            self._progress.notice(f"Preparing {name}.")
            self._layers[key] = await program_layer(*key)
        layer = self._layers[key]
        image = await images.with_files(plain.image, cache_root() / layer / FILES, layer, INSTALL_TIMEOUT_SEC)
        equipped = replace(plain, image=image)
        if layer not in self._versions:
            self._versions[layer] = await version_in(equipped, name)
        return equipped, self._versions[layer]


async def _build(order: Order, before_building: Callable[[], None]) -> _Built:
    task = order.task
    given = order.args | ({task.seed_arg: str(order.seed)} if task.seed_arg else {})

    async def image_of(service: compose.Model) -> images.DockerImage:
        if not (build := service.get("build")):
            return await images.pull(service["image"])
        source = _source(task, build)
        written = {k: v.replace("$$", "$") for k, v in (build.get("args") or {}).items() if v is not None}
        return await images.build(
            source, written | given, order.downloads, task.build_timeout_sec, before_building
        )

    model = await compose.read_model(task, order.env | given)
    if model is None:
        main: compose.Model = (
            {"image": task.docker_image} if task.is_prebuilt else {"build": {"context": "."}}
        )
        return await image_of(main), None
    built = {}
    for name, service in model["services"].items():
        built[name] = await image_of(service)
        service["image"] = built[name].name
    return built[compose.MAIN], model


def _source(task: Task, build: compose.Model) -> images.Source:
    top = task.context.resolve()
    context = (top / build["context"]).resolve()
    dockerfile = (context / build.get("dockerfile", "Dockerfile")).resolve()
    if not dockerfile.is_relative_to(context):
        raise ShaketableError(f"{dockerfile}: must lie inside its build context, {context}.")
    identity = digest(task.environment_hash, context.relative_to(top).as_posix())
    name = dockerfile.relative_to(context).as_posix()
    return images.Source(identity, context, name, build.get("target"), sorted(LITTER), task.reuses_layers)
