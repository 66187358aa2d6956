"""What the dimensions share: each batch's first run, which is made only once."""

from collections.abc import Callable
from functools import cache
from typing import TypeVar

from bench import Bench
from packages import package_problems, scene_files
from runs import Run
from sites import Site
from trees import Failure, Json

_Value = TypeVar("_Value")


class Exam:
    """One batch, and one worker."""

    def __init__(self, bench: Bench, batch: Json) -> None:
        self.seeded = Site.seeded(bench, batch)
        self._first = _once(lambda: self.seeded.run("the first run"))
        self.scene_problems = _once(lambda: scene_problems(self.delivered))

    @property
    def first_run(self) -> Run:
        run, _ = self._first()
        run.check_exit()
        return run

    @property
    def delivered(self) -> Site:
        self.first_run.check_committed(self.seeded.valid)
        return self._first()[1]


def scene_problems(site: Site) -> list[str]:
    scenes = site.bench.read_scenes({path: site.content(path) for a in site.valid for path in scene_files(a)})
    return [problem for asset in site.valid for problem in package_problems(asset, site.tree, scenes)]


def _once(work: Callable[[], _Value]) -> Callable[[], _Value]:
    """Keeps a Failure too, or a worker that hangs would be waited for again by each dimension."""

    @cache
    def outcome() -> _Value | Failure:
        try:
            return work()
        except Failure as failure:
            return failure

    def result() -> _Value:
        if isinstance(found := outcome(), Failure):
            raise found
        return found

    return result
