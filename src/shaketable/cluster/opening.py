"""From the address that a user gave to a cluster that takes trials."""

import importlib.util
import re
import tempfile
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path

from shaketable.cluster.driver import Driver
from shaketable.cluster.pool import Machines
from shaketable.core.errors import ShaketableError
from shaketable.core.experiment import Experiment
from shaketable.record.layout import RunFolder
from shaketable.run.progress import Progress

_ADDRESS = re.compile(r"auto|(?:[\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}")


@asynccontextmanager
async def open_cluster(
    address: str | None, experiment: Experiment, folder: RunFolder, progress: Progress
) -> AsyncIterator[Driver | None]:
    if address is not None and not _ADDRESS.fullmatch(address):
        raise ShaketableError(
            f"A Ray address is `auto` or the head's HOST:PORT, not {address!r:.100}. Run on one of its nodes."
        )
    if address is None or experiment.quizzes:
        if address:
            progress.notice("Question tasks are only model calls, which the driver makes. Ray is not used.")
        yield None
        return
    async with _join(address) as machines:
        with tempfile.TemporaryDirectory(prefix="shaketable-tasks-") as scratch:
            driver = Driver(machines, await machines.nodes(), experiment, folder, progress, Path(scratch))
            try:
                yield driver
            finally:
                await driver.pool.close()


def _join(address: str) -> AbstractAsyncContextManager[Machines]:
    if importlib.util.find_spec("ray") is None:
        raise ShaketableError("Ray is not installed. Install Shaketable with its extra: shaketable[ray].")
    from shaketable.cluster.on_ray import join

    return join(address)
