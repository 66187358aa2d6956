"""Sizes, travelling tasks, the pool and the gateway's two halves, each alone."""

import asyncio
import tarfile
from types import SimpleNamespace

import pytest
from kit.files import write_experiment, write_task
from kit.workers import Machines

from shaketable import execution
from shaketable.core.errors import ShaketableError
from shaketable.core.model import Model
from shaketable.core.settings import Settings
from shaketable.gateway.gateway import Gateway
from shaketable.gateway.request import Caller, Clock, Request
from shaketable.providers.failures import FailureCause, ProviderError
from shaketable.run.cluster import messages
from shaketable.run.cluster.files import read_piece, receive_task
from shaketable.run.cluster.gateway import DriverGateway, WorkerGateway
from shaketable.run.cluster.link import Link
from shaketable.run.cluster.pool import Pool, Resources, demand
from shaketable.run.task_copies import pack_task
from shaketable.studies.catalogue import study_resources
from shaketable.tasks.loading import load_task

NODES = [Resources(0, 64_000), Resources(4, 8000), Resources(16, 32_000)]


@pytest.mark.parametrize(
    ("declared", "settings", "size"),
    [
        ("", {}, Resources(1, 2048)),
        ("cpus = 0.5\nmemory_mb = 100", {}, Resources(0.5, 100)),
        ("memory_mb = 100\n[verifier.environment]\ncpus = 2\nmemory_mb = 5000", {}, Resources(2, 5000)),
        ('cpus = 2.5\nmemory = "1G"', {"team_size": 50}, Resources(3, 1024)),
        ("cpus = 0.5", {"team_size": 5, "workspace": "isolated"}, Resources(3, 10_240)),
        ("", {"team_size": 1000, "workspace": "isolated"}, Resources(16, 32_000)),
    ],
)
def test_a_trial_takes_what_its_task_declares(tmp_path, declared, settings, size):
    task = load_task(write_task(tmp_path, config=f"[environment]\n{declared}"))
    assert demand(task, Settings(**settings), NODES) == size


def test_cpus_and_memory_must_be_on_one_node(tmp_path):
    task = load_task(write_task(tmp_path, config="[environment]\nmemory_mb = 40000"))
    with pytest.raises(ShaketableError, match="takes 1 CPU and 40,000 MB, which no node"):
        demand(task, Settings(), NODES)


async def travel(task, archive):
    async def read(offset):
        return read_piece(archive, offset)

    pack_task(task, archive)
    return await receive_task(task.name, task.hash, read)


async def test_every_built_in_task_arrives_whole(tmp_path):
    folders = [folder for name, folder in study_resources().tasks.items() if name != "operations"]  # a group
    for task in map(load_task, folders):
        arrived = await travel(task, tmp_path / "archive")
        assert (arrived.name, arrived.hash) == (task.name, task.hash)
        assert arrived.folder != task.folder


async def test_only_a_tasks_own_parts_travel_and_a_linked_part_is_followed(tmp_path):
    config = '[metadata.shaketable]\nstale_files = { "/app/a" = "old/deep/a" }'
    folder = write_task(
        tmp_path / "t", config=config, files={"old/deep/a": "1", ".env": "KEY=1", "old/b": ""}
    )
    (folder / "tests").rename(tmp_path / "common")
    (folder / "tests").symlink_to(tmp_path / "common")
    arrived = await travel(load_task(folder), tmp_path / "archive")
    assert arrived.stale_files == {"/app/a": b"1"}
    with tarfile.open(tmp_path / "archive") as archive:
        assert archive.getmember("tests/test.sh").isfile()
        assert not {".env", "old/b"} & set(archive.getnames())


async def test_a_task_that_changed_after_the_plan_is_refused(tmp_path):
    task = load_task(write_task(tmp_path / "changing"))
    (task.folder / "instruction.md").write_text("Something else.")
    with pytest.raises(ShaketableError, match="didn't arrive as it was planned"):
        await travel(task, tmp_path / "archive")


async def test_an_idle_worker_frees_its_node_and_a_dead_ones_folder_is_cleared(
    tmp_path, monkeypatch, shaketable_home
):
    monkeypatch.setattr("shaketable.run.cluster.pool.IDLE_SEC", 0)
    (dead := shaketable_home / "workers/dead/record").mkdir(parents=True)
    dead.parent.with_suffix(".lock").touch()
    machines, plan = Machines(), execution.load(write_experiment(tmp_path, '[settings]\nagent = "nop"')).plan
    pool = Pool(machines, messages.Begin(plan, [], {}), print)
    first, second = await pool.take(Resources(1, 1)), await pool.take(Resources(1, 2))
    assert not dead.parent.exists()
    assert len(list(shaketable_home.glob("workers/*/"))) == 2
    pool.give_back(first)
    async with asyncio.timeout(60):
        while machines.started[0].alive:
            await asyncio.sleep(0.001)
    assert machines.started[1].alive
    pool.give_back(second)
    await pool.close()
    assert list(shaketable_home.glob("workers/*")) == []


async def test_a_wait_at_the_driver_stops_the_clock_on_the_worker_and_errors_come_back_whole():
    model, go_on = Model(id="m", max_concurrent=1), asyncio.Event()
    failure = ProviderError(FailureCause.TRANSIENT, 429, "Slow down.", retry_after=7, maybe_billed=False)

    async def provider(request):
        request.on_sent()
        await go_on.wait()
        raise failure

    async def carry(source, target):
        while True:
            target.incoming(await source.outgoing())

    async def settle():
        for _ in range(50):
            await asyncio.sleep(0)

    near, far = Link(), Link()
    near.listener = DriverGateway(near, Gateway({model: provider}), None, lambda _: None)
    worker = WorkerGateway(far)
    far.listener = SimpleNamespace(handle_notification=worker.handle_notification)
    carriers = [asyncio.create_task(carry(*ends)) for ends in ((near, far), (far, near))]
    clocks, sent = [Clock(pauses=True), Clock(pauses=True)], []
    outlets = [worker.shared_stages(model, Caller(n, clock, print), None) for n, clock in enumerate(clocks)]
    calls = [asyncio.create_task(send(Request({}, lambda: sent.append(1)))) for send in outlets]

    async def running():
        await settle()
        before = [clock.elapsed() for clock in clocks]
        await settle()
        return [clock.elapsed() > earlier for clock, earlier in zip(clocks, before, strict=True)]

    assert (await running(), sent) == ([True, False], [1])
    calls[0].cancel()  # which must free its slot at the driver
    assert (await running(), sent) == ([True, True], [1, 1])
    go_on.set()
    with pytest.raises(ProviderError) as raised:
        await calls[1]
    assert raised.value == failure
    for carrier in carriers:
        carrier.cancel()
