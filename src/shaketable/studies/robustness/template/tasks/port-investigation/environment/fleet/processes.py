"""Fork each master's workers, and hand out process ids, which hosts reuse."""

import heapq
from random import Random

from .catalogue import HOSTS, HOUR, Host
from .plot import Plot
from .runs import Master, Worker, serving

PIDS_PER_HOST = 160
RELAY_PIDS = {host: 611 + 7 * number for number, host in enumerate(HOSTS)}


def populate(rng: Random, plot: Plot) -> Worker:
    """Fill in the runs' workers and ids. Returns the worker that will hold the port."""
    stage = plot.stage
    for masters in stage.runs.values():
        count = rng.randint(2, 4)
        for master in masters:
            for _ in range(0 if master.failed_on else count):
                master.workers += _succession(rng, master, stage.timeline.incident)
    for host in HOSTS:
        _number(rng, plot, host)

    # The holder's id is also that of other services' workers, earlier and later.
    culprit = worker_at(rng, stage.runs[plot.holder], stage.timeline.taken)
    neighbours = [
        worker
        for name in stage.layout.services_on(stage.layout.host_of[plot.holder])
        for master in stage.runs[name]
        for worker in master.workers
        if name != plot.holder
    ]
    earlier = rng.choice([worker for worker in neighbours if worker.end < culprit.start])
    later = rng.choice([worker for worker in neighbours if worker.start > culprit.end])
    culprit.pid = earlier.pid = later.pid = _unused_pid(rng, plot)
    return culprit


def worker_at(rng: Random, masters: list[Master], time: int) -> Worker:
    return rng.choice(
        [worker for worker in serving(masters, time).workers if worker.start <= time < worker.end]
    )


def _succession(rng: Random, master: Master, incident: range) -> list[Worker]:
    workers, start = [], master.start + 1
    while start < master.end:
        end = start + rng.randrange(2 * HOUR, 5 * HOUR)
        if end in incident:
            end = incident.stop + rng.randrange(HOUR)
        if master.stopped_by and end >= master.stopped_by.stop:
            end = master.end
        workers.append(Worker(start, min(end, master.end)))
        start = end
    return workers


def _processes(plot: Plot, host: Host) -> list[Master | Worker]:
    masters = [master for name in plot.stage.layout.services_on(host) for master in plot.stage.runs[name]]
    return [*masters, *(worker for master in masters for worker in master.workers)]


def _number(rng: Random, plot: Plot, host: Host) -> None:
    free = rng.sample(range(1000, 32768), PIDS_PER_HOST)
    in_use: list[tuple[int, int]] = []
    for process in sorted(_processes(plot, host), key=lambda process: process.start):
        while in_use and in_use[0][0] < process.start:
            free.append(heapq.heappop(in_use)[1])
        process.pid = free.pop(rng.randrange(len(free)))
        heapq.heappush(in_use, (process.end, process.pid))


def _unused_pid(rng: Random, plot: Plot) -> int:
    used = {process.pid for process in _processes(plot, plot.stage.layout.host_of[plot.holder])}
    return rng.choice([pid for pid in range(1000, 32768) if pid not in used])
