"""The driver's side of a trial that is played on a worker."""

import asyncio
import glob
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, cast

from shaketable.budget.allowance import Allowance
from shaketable.cluster import messages
from shaketable.cluster.demands import Size, demand
from shaketable.cluster.files import pack_task, read_piece, write_piece
from shaketable.cluster.link import Question
from shaketable.cluster.pool import Hire, Machines, Pool, WorkerLost
from shaketable.cluster.relay import DriverHalf
from shaketable.core.errors import SandboxError, ShaketableError
from shaketable.core.events import (
    AttemptEvent,
    CommandRan,
    Emit,
    ModelAnswered,
    ModelAsked,
    Placed,
    ToolCalled,
    ToolReturned,
)
from shaketable.core.experiment import Experiment
from shaketable.core.outcome import Outcome
from shaketable.core.plan import Trial
from shaketable.core.sandbox import ImageFacts
from shaketable.core.secrets import redact
from shaketable.gateway.gateway import Gateway
from shaketable.record.layout import RunFolder
from shaketable.record.reading import read_so_far
from shaketable.run.attempt import Result
from shaketable.run.choosing import Chooser
from shaketable.run.elsewhere import MOST_WORKERS_LOST, Berth, LeftOpen
from shaketable.run.machine import describe_machine
from shaketable.run.progress import Progress
from shaketable.run.resuming import work_is_saved
from shaketable.support.threads import in_thread
from shaketable.tasks.variables import secret_values

_ALIKE = ("system", "architecture")  # of a machine, since its folders stand in for a task's base image
_BULKY = (ModelAsked, ModelAnswered, ToolCalled, ToolReturned, CommandRan)  # and of no use to grading


class Driver:
    def __init__(
        self,
        machines: Machines,
        nodes: Sequence[Size],
        experiment: Experiment,
        folder: RunFolder,
        progress: Progress,
        scratch: Path,
    ) -> None:
        plan = experiment.plan
        self.experiment, self.folder = experiment, folder
        self._sizes = {
            (name, condition.id): demand(task, condition.settings, nodes)
            for name, task in experiment.tasks.items()
            for condition in plan.conditions
        }
        self.room = max(sum(map(size.times_in, nodes)) for size in set(self._sizes.values()))
        self._allowed = [name for condition in plan.conditions for name in condition.settings.allow_env]
        values = {name: os.environ[name] for name in self._allowed if name in os.environ}
        begin = messages.Begin(plan, [file.read_bytes() for file in experiment.fault_files], values)
        self.pool = Pool(machines, begin, progress.notice)
        self._progress = progress
        self._scratch = scratch
        self._chooser = Chooser(Progress(), {n: one.sandbox for n, one in read_so_far(folder).images.items()})
        self._machine = describe_machine()
        self._versions: Mapping[str, str] = {}
        self._archives: dict[str, Path] = {}
        self._packing = asyncio.Lock()
        self._checking: dict[tuple[str, str], asyncio.Lock] = defaultdict(asyncio.Lock)
        self._checked: set[tuple[str, str]] = set()  # nodes, and the tasks that work there
        self._said: set[str] = set()

    def expect(self, agent_versions: Mapping[str, str]) -> None:
        self._versions = agent_versions

    @asynccontextmanager
    async def berth(self, trial: Trial) -> AsyncIterator[Berth]:
        berth = _Berth(self, trial)
        try:
            await berth.move_in()
            yield berth
        except BaseException:
            await berth.move_out(keep=False)
            raise
        await berth.move_out(keep=True)

    async def hire(self, trial: Trial) -> Hire:
        return await self.pool.take(self._sizes[trial.block.task, trial.condition.id])

    async def prepare(self, hire: Hire, trial: Trial) -> ImageFacts:
        """A node's first trial of a task repeats the driver's own checks, and the others wait for that."""
        place, prepared = (hire.node, trial.block.task), None
        kind = await self._chooser.choose(self.experiment.tasks[trial.block.task], trial.condition.settings)
        try:
            async with self._checking[place]:
                if place not in self._checked:
                    prepared = await hire.link.ask(messages.Prepare(trial, kind, check=True))
                    self._checked.add(place)
            prepared = prepared or await hire.link.ask(messages.Prepare(trial, kind, check=False))
        except ShaketableError as error:
            raise ShaketableError(
                f"On {hire.where}: {redact(str(error), secret_values(self._allowed))}"
            ) from None
        if prepared.agent_version != (ours := self._versions.get(trial.condition.id)):
            raise ShaketableError(
                f"The {hire.where} has {prepared.agent_version}, and the driver has {ours}."
                " agent_args.version gives every node the same."
            )
        if differences := [hire.machine[key] for key in _ALIKE if hire.machine[key] != self._machine[key]]:
            self.say(
                f"The {hire.where} differs from the driver, and so may its scores: {', '.join(differences)}."
            )
        return prepared.image

    async def archive(self, task: str) -> Path:
        async with self._packing:
            if task not in self._archives:
                file = self._scratch / f"{len(self._archives)}.tar"
                await in_thread(pack_task, self.experiment.tasks[task], file)
                self._archives[task] = file
        return self._archives[task]

    def say(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._progress.notice(text)


class _Berth(Berth):
    _emit: Emit
    _gateway: DriverHalf
    _prefix: str  # of the names of this attempt's files

    def __init__(self, driver: Driver, trial: Trial) -> None:
        self._driver = driver
        self._trial = trial
        self._hire: Hire | None = None
        self._events: list[AttemptEvent] = []

    async def move_in(self) -> Hire:
        for _ in range(MOST_WORKERS_LOST):
            self._hire = hire = await self._driver.hire(self._trial)
            hire.link.listener = self
            try:
                self.image = await self._driver.prepare(hire, self._trial)
            except WorkerLost:
                await self.move_out(keep=False)
            else:
                return hire
        raise SandboxError(
            f"{MOST_WORKERS_LOST} workers in a row died while preparing {self._trial.block.task}."
        )

    async def move_out(self, *, keep: bool) -> None:
        hire, self._hire = self._hire, None
        if hire:
            try:
                await hire.link.stop_listening()
            finally:
                (self._driver.pool.give_back if keep else self._driver.pool.dismiss)(hire)

    async def play(
        self,
        attempt: int,
        gateway: Gateway,
        allowance: Allowance | None,
        emit: Emit,
        earlier: Sequence[AttemptEvent],
    ) -> Result:
        """Work that has reached the driver is graded on another worker: its agent gets no second try."""
        self._emit, self._events, self._prefix = emit, list(earlier), f"{self._trial.id}.{attempt}."
        for _ in range(MOST_WORKERS_LOST):
            try:
                hire = self._hire or await self.move_in()
            except ShaketableError as error:
                raise LeftOpen(f"No worker is left to grade {self._trial.id}. {error}") from None
            self._gateway = DriverHalf(hire.link, gateway, allowance, emit)
            emit(Placed(node=hire.node, machine=hire.machine))
            grading = self._is_saved()
            try:
                return await hire.link.ask(
                    messages.Play(
                        attempt, self._events if grading else [], self._snapshots() if grading else []
                    )
                )
            except WorkerLost:
                self._driver.say(f"A worker was lost on {hire.where}. Its trial goes on elsewhere.")
                await self.move_out(keep=False)
                if not self._is_saved():
                    return Result(Outcome.INTERRUPTED, f"its worker on node {hire.node} was lost")
            finally:
                await hire.link.stop_listening()  # nothing may be written once the transcript is closed
        return Result(Outcome.VERIFIER_ERROR, f"{MOST_WORKERS_LOST} workers were lost while grading it")

    def hear(self, news: object) -> None:
        event = cast(AttemptEvent, news)
        self._emit(event)
        if not isinstance(event, _BULKY):
            self._events.append(event)

    async def answer(self, question: Question[Any]) -> object:
        match question:
            case messages.Call():
                return await self._gateway.answer(question)
            case messages.FetchTask(offset):
                return await in_thread(read_piece, await self._driver.archive(self._trial.block.task), offset)
            case messages.Fetch(name, offset):
                return await in_thread(read_piece, self._file(name), offset)
            case messages.Store(name, offset, piece):
                await in_thread(write_piece, self._file(name), offset, piece)
        return None

    def _is_saved(self) -> bool:
        return work_is_saved(self._driver.experiment.tasks[self._trial.block.task], self._events)

    def _snapshots(self) -> list[str]:
        record = self._driver.folder.record
        found = record.glob(f"snapshots/{glob.escape(self._prefix)}*.tar.gz")
        return [file.relative_to(record).as_posix() for file in found]

    def _file(self, name: str) -> Path:
        kind, _, file = name.partition("/")
        if kind not in ("snapshots", "audits") or not file.startswith(self._prefix) or "/" in file:
            raise SandboxError(f"{name!r:.200} is no file of this attempt's")
        return self._driver.folder.record / name
