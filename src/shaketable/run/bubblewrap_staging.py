"""Get a task ready under bubblewrap: its image, its services and its outside agent."""

from collections.abc import Mapping, Sequence

from shaketable.core.harness import Harness
from shaketable.core.hashing import canonical
from shaketable.core.task import Recipe, Service
from shaketable.run.equipping import Outfitter
from shaketable.run.orders import Order, Ready
from shaketable.run.progress import Progress
from shaketable.sandbox.bubblewrap import BubblewrapEnvironment
from shaketable.sandbox.build import Built, build
from shaketable.sandbox.limits import trial_limits
from shaketable.sandbox.services import Sidecar
from shaketable.tasks.dockerfile import recipe_for


class BubblewrapStaging:
    def __init__(self, harnesses: Mapping[str, Harness], hidden: Sequence[str], progress: Progress) -> None:
        self._hidden = hidden
        self._progress = progress
        self._outfitter = Outfitter(harnesses, hidden, progress)
        self._latest: dict[str, tuple[int, Recipe, Built]] = {}

    async def prepare(self, order: Order) -> Ready:
        recipe, built = await self._built(order)
        env = order.base_env | recipe.env | order.env
        sidecars = [await self._sidecar(order, service) for service in order.task.services]
        plain = BubblewrapEnvironment(built.image, order.limits, self._hidden, env, recipe.workdir, sidecars)
        equipped, version = await self._outfitter.equip(
            plain, order.settings, recipe.base_image, order.downloads
        )
        return Ready(equipped, built.facts, order.limits, env, version)

    async def _sidecar(self, order: Order, service: Service) -> Sidecar:
        recipe, built = await self._built(order, service)
        limits = trial_limits(order.task, 1)
        return Sidecar(
            service, BubblewrapEnvironment(built.image, limits, self._hidden, recipe.env, recipe.workdir)
        )

    async def _built(self, order: Order, service: Service | None = None) -> tuple[Recipe, Built]:
        task = order.task
        key = canonical(
            [str(task.context), task.workdir, task.seed_arg, order.args, service and service.name]
        )
        latest = self._latest.get(key)
        if latest is None or latest[0] != order.seed:
            recipe = recipe_for(task, order.seed, order.args, service)

            def before_building() -> None:
                order.check_unchanged()
                if latest is None and not service:
                    self._progress.notice(f"Building {task.name}.")

            built = await build(recipe, self._hidden, order.downloads, before_building)
            self._latest[key] = latest = order.seed, recipe, built
        return latest[1:]
