"""When each host takes up a revision, and when each service's master runs or fails to."""

from bisect import bisect_right
from dataclasses import dataclass, field
from random import Random

from .catalogue import HOSTS, HOUR, MINUTE, SERVICES, Host
from .layout import Layout, Timeline, needed_by
from .settings import Tree, listener_ports

BYSTANDERS = 12


@dataclass(frozen=True)
class Sync:
    time: int
    revision: int
    activated: bool


@dataclass(frozen=True)
class Restart:
    stop: int
    exit: int  # of the old master, which keeps its ports until then
    first_attempt: int
    reason: str


@dataclass
class Worker:
    start: int
    end: int
    pid: int = 0


@dataclass
class Master:
    start: int
    end: int
    revision: int
    ports: dict[str, int]  # those that it bound
    failed_on: str | None = None  # a listener
    stopped_by: Restart | None = None
    workers: list[Worker] = field(default_factory=list)
    pid: int = 0


Syncs = dict[Host, list[Sync]]
Runs = dict[str, list[Master]]


def draw_syncs(rng: Random, timeline: Timeline, committed: list[int]) -> Syncs:
    syncs = {host: [Sync(timeline.start + 2, 0, True)] for host in HOSTS}
    for done in syncs.values():
        time = timeline.start
        while (time := time + rng.randrange(HOUR, 4 * HOUR, 2)) < timeline.end:
            newest = bisect_right(committed, time - MINUTE) - 1
            if time not in timeline.incident and newest != active(done, time):
                done.append(Sync(time, newest, rng.random() < 0.75))
    return syncs


def active(syncs: list[Sync], time: int) -> int:
    return max(sync.revision for sync in syncs if sync.activated and sync.time <= time)


def serving(masters: list[Master], time: int) -> Master:
    return [master for master in masters if master.start <= time and not master.failed_on][-1]


def _restart(rng: Random, stop: int, linger: int, reason: str) -> Restart:
    return Restart(stop, stop + linger, stop + rng.randrange(21, 280, 2), reason)


def draw_restarts(rng: Random, layout: Layout, timeline: Timeline) -> dict[str, list[Restart]]:
    incident = timeline.incident
    hours = [
        hour
        for hour in range(timeline.start + 2 * HOUR, timeline.end - 2 * HOUR, 2 * HOUR)
        if not incident.start - 2 * HOUR < hour < incident.stop
    ]
    restarts: dict[str, list[Restart]] = {name: [] for name in SERVICES}
    for name in SERVICES:
        for hour in rng.sample(hours, rng.randint(1, 4)):
            linger = rng.choices((4, rng.randrange(4 * MINUTE, 25 * MINUTE, 2)), (4, 1))[0]
            restarts[name].append(_restart(rng, hour + rng.randrange(0, HOUR, 2), linger, "release"))

    stop = timeline.stopped
    restarts[layout.victim].append(Restart(stop, stop + 4, timeline.first_attempt, "release"))
    sick = layout.services_on(layout.sick_host)
    for name in sick:
        hung = timeline.sick_from + rng.randrange(4 * MINUTE, 8 * MINUTE, 2)
        restarts[name].append(_restart(rng, hung, timeline.sick_until - hung, "watchdog"))
    # The victim's release is one of several, and others all over the fleet fail to bind for about as long.
    vital = needed_by(layout.needs, layout.front)
    for name in rng.sample([name for name in SERVICES if name not in vital and name not in sick], BYSTANDERS):
        soon = stop + rng.randrange(-5 * MINUTE, 5 * MINUTE, 2)
        linger = timeline.released - soon + rng.randrange(-10 * MINUTE, 10 * MINUTE, 2)
        restarts[name].append(_restart(rng, soon, linger, rng.choice(("release", "release", "watchdog"))))
    return {name: sorted(found, key=lambda restart: restart.stop) for name, found in restarts.items()}


def draw_runs(
    rng: Random, layout: Layout, timeline: Timeline, syncs: Syncs, trees: list[Tree], contested: int
) -> Runs:
    def attempt(name: str, time: int, previous: Master | None) -> Master:
        host = layout.host_of[name]
        revision = active(syncs[host], time)
        held = set(previous.ports.values()) if previous and time < previous.end else set()
        if name == layout.victim and timeline.taken < time < timeline.released:
            held.add(contested)
        bound: dict[str, int] = {}
        for listener, port in listener_ports(trees[revision], name, layout.port_base[host]).items():
            if port in held:
                return Master(time, time, revision, bound, failed_on=listener)
            bound[listener] = port
        return Master(time, timeline.end, revision, bound)

    runs = {}
    for name, restarts in draw_restarts(rng, layout, timeline).items():
        runs[name] = masters = [attempt(name, timeline.start + rng.randrange(5, 50, 2), None)]
        for restart in restarts:
            previous, time = masters[-1], restart.first_attempt
            previous.end, previous.stopped_by = restart.exit, restart
            masters.append(attempt(name, time, previous))
            while masters[-1].failed_on:
                time += rng.randrange(40, 80, 2)
                masters.append(attempt(name, time, previous))
    return runs
