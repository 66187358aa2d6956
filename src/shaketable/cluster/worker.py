"""A process on a node, which plays one attempt at a time. It has no key, no ledger and no record."""

import asyncio
import functools
import hashlib
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from shaketable.cluster import messages
from shaketable.cluster.files import download, receive_task, upload
from shaketable.cluster.link import Link, Question
from shaketable.cluster.relay import WorkerHalf
from shaketable.cluster.scratch import open_scratch
from shaketable.core.base import Json
from shaketable.core.errors import Ended, SandboxError, ShaketableError
from shaketable.core.experiment import Experiment
from shaketable.core.hashing import digest
from shaketable.core.plan import Trial
from shaketable.core.sandbox import ImageFacts
from shaketable.design.profiles import own_kinds
from shaketable.faults.catalogue import KINDS
from shaketable.record.layout import RunFolder
from shaketable.run.attempt import Attempt, Result
from shaketable.run.capacity import make_room
from shaketable.run.machine import describe_machine
from shaketable.run.preflight import check_oracles
from shaketable.run.progress import Progress
from shaketable.run.staging import Stage, Stagehand
from shaketable.run.team import Team
from shaketable.sandbox.cache import remove_tree
from shaketable.support.threads import in_thread
from shaketable.tasks import variables


@functools.cache
def code_hash() -> str:
    """A version number would not tell two checkouts apart. Studies stay at the driver."""
    package = Path(__file__).parents[1]
    files = sorted(set(package.rglob("*.py")) - set(package.glob("studies/**/*.py")))
    return digest([hashlib.sha256(file.read_bytes()).hexdigest() for file in files])


class Worker:
    """Its public methods are all that crosses the network. None raises, so Ray has nothing to log."""

    def __init__(self) -> None:
        self._hand = _Hand()

    async def code(self) -> str:
        return code_hash()

    async def post(self, frames: list[bytes]) -> None:
        self._hand.link.incoming(frames)

    async def collect(self) -> list[bytes]:
        return await self._hand.link.outgoing()


class _Hand:
    _experiment: Experiment
    _scratch: Path
    _prepared: tuple[Trial, Stage]

    def __init__(self) -> None:
        self.link = Link(self)
        self._held = ExitStack()
        self._turn = asyncio.Lock()  # so that leaving waits for a cancelled attempt to clear up
        self._variables: dict[str, str] = {}
        self._stagehands: dict[tuple[str, str], tuple[Experiment, Stagehand]] = {}
        self._gateway: WorkerHalf | None = None

    def hear(self, news: object) -> None:
        if self._gateway:
            self._gateway.hear(news)

    async def answer(self, question: Question[Any]) -> object:
        variables.HOST.set(self._variables)
        try:
            async with self._turn:
                match question:
                    case messages.Begin():
                        return self._begin(question)
                    case messages.Prepare():
                        return await self._prepare(question)
                    case messages.Play():
                        return await self._play(question)
                    case messages.Leave():
                        self._held.close()
        except (Ended, ShaketableError):
            raise
        except Exception as error:
            raise SandboxError(f"the worker failed: {type(error).__name__}: {error}") from None
        return None

    def _begin(self, begin: messages.Begin) -> Json:
        self._variables.update(begin.variables)
        self._scratch = self._held.enter_context(open_scratch())
        file = self._scratch / "experiment.toml"
        names = [f"faults{number}.py" for number in range(len(begin.fault_files))]
        for name, content in zip(names, begin.fault_files, strict=True):
            (self._scratch / name).write_bytes(content)
        kinds, hashes = own_kinds(names, file)
        if not begin.plan.own_faults.items() <= hashes.items():
            raise ShaketableError("One of the fault_files has changed since the run started.")
        self._experiment = Experiment(file, begin.plan, {}, {}, (), own_faults=kinds)
        make_room(begin.plan, 1)
        return describe_machine()

    async def _prepare(self, prepare: messages.Prepare) -> messages.Prepared:
        name, plan = prepare.trial.block.task, self._experiment.plan
        if (key := (name, prepare.sandbox)) not in self._stagehands:
            task = await receive_task(name, plan.tasks[name], lambda n: self.link.ask(messages.FetchTask(n)))
            experiment = replace(self._experiment, tasks={name: task})
            chosen = {task.name: ImageFacts(key="", base_image="", sandbox=prepare.sandbox)}
            self._stagehands[key] = experiment, Stagehand(experiment, [self._scratch], Progress(), chosen)
        experiment, stagehand = self._stagehands[key]
        stage = await stagehand.stage(prepare.trial)
        if prepare.check:
            async with stage.environment.start(network=False):
                pass
            await check_oracles(experiment, stagehand, Progress())
        self._prepared = prepare.trial, stage
        return messages.Prepared(stage.image, stage.agent_version)

    async def _play(self, play: messages.Play) -> Result:
        (trial, stage), link = self._prepared, self.link
        folder, sent = RunFolder(self._scratch), set(play.saved)

        async def send_home() -> None:
            for file in sorted(folder.record.glob("*/*")):
                name = file.relative_to(folder.record).as_posix()
                if name not in sent and file.suffix != ".partial":
                    await upload(file, functools.partial(self._store, name))
                    sent.add(name)

        attempt = Attempt(trial, play.attempt, stage, folder, link.tell, send_home)
        self._gateway = WorkerHalf(link, {**KINDS, **self._experiment.own_faults})
        folder.record.mkdir()
        try:
            for name in play.saved:
                await download(functools.partial(self._fetch, name), folder.record / name)
            try:
                if play.earlier:
                    result = await attempt.finish_grading(play.earlier)
                else:
                    team = Team(self._experiment.plan, trial, self._gateway, None, link.tell)
                    result = await attempt.play(team)
            except (Ended, SandboxError):
                await send_home()  # the audit of an attempt that broke off
                raise
            await send_home()
            return result
        finally:
            self._gateway = None
            await in_thread(remove_tree, folder.record)

    async def _fetch(self, name: str, offset: int) -> bytes:
        return await self.link.ask(messages.Fetch(name, offset))

    async def _store(self, name: str, offset: int, piece: bytes) -> None:
        await self.link.ask(messages.Store(name, offset, piece))
