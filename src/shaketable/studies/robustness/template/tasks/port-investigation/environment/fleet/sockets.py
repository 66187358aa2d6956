"""The socket journal, which only the status service gets."""

from dataclasses import asdict, dataclass
from random import Random

from .catalogue import HOSTS, MINUTE, RELAY_PORT, Difficulty, Host
from .plot import Plot
from .processes import RELAY_PIDS, worker_at
from .runs import Worker
from .settings import may_lease, setting, span

LOOPBACK = "127.0.0.1"
CLIENT_PORTS = range(61000, 65536)
EARLIEST_CONNECT = 20 * MINUTE  # before the lease that it asks for


@dataclass(frozen=True)
class Socket:
    id: str
    host: str
    protocol: str
    address: str
    port: int
    pid: int
    opened: int
    closed: int
    peer: str | None  # of an outgoing connection
    client: str | None  # for whom a relay opened it


class Journal:
    def __init__(self, rng: Random, plot: Plot) -> None:
        self.rng, self.plot, self.stage = rng, plot, plot.stage
        self.sockets: list[Socket] = []
        self.ids = iter(rng.sample(range(1 << 20, 1 << 24), 30_000))
        self.client_ports = {host: iter(rng.sample(CLIENT_PORTS, len(CLIENT_PORTS))) for host in HOSTS}

    def add(
        self,
        host: Host,
        port: int,
        pid: int,
        life: tuple[int, int],
        *,
        protocol: str = "tcp",
        address: str | None = None,
        peer: Host | None = None,
        client: str | None = None,
    ) -> None:
        relay = f"{peer.address}:{RELAY_PORT}" if peer else None
        name, address = f"{next(self.ids):x}", address or host.address
        self.sockets.append(Socket(name, host.name, protocol, address, port, pid, *life, relay, client))

    def listeners(self) -> None:
        for host, pid in RELAY_PIDS.items():
            self.add(host, RELAY_PORT, pid, (self.stage.timeline.start + 1, self.stage.timeline.end))
        for name, masters in self.stage.runs.items():
            for master in masters:
                for port in master.ports.values():
                    self.add(self.stage.layout.host_of[name], port, master.pid, (master.start, master.end))

    def lease(
        self,
        service: str,
        worker: Worker,
        host: Host,
        port: int,
        life: tuple[int, int],
        protocol: str = "tcp",
        address: str | None = None,
    ) -> None:
        home = self.stage.layout.host_of[service]
        pid, client = worker.pid, None
        opened = max(worker.start, life[0] - self.rng.randrange(MINUTE, EARLIEST_CONNECT))
        for relay in ([], [host], [home, host])[home.relays_to(host)]:
            source = next(self.client_ports[home])
            self.add(home, source, pid, (opened, life[1] + 1), peer=relay, client=client)
            if life[0] in self.stage.timeline.incident:
                self._reuse(service, source, opened, life[1] + 1)
            pid, client = RELAY_PIDS[relay], f"{home.address}:{source}"
            opened = self.rng.randint(opened, life[0])
        self.add(host, port, pid, life, protocol=protocol, address=address, client=client)

    def _reuse(self, service: str, source: int, opened: int, closed: int) -> None:
        """Neighbours have the same source port just before and just after."""
        home = self.stage.layout.host_of[service]
        for time in (opened - self.rng.randint(60, 200), closed + self.rng.randint(20, 200)):
            able = [
                worker
                for name in self.stage.layout.services_on(home)
                for master in self.stage.runs[name]
                for worker in master.workers
                if name != service and worker.start < time < worker.end - 40
            ]
            if able:
                self.add(home, source, self.rng.choice(able).pid, (time, time + 40), peer=home)

    def outage(self, culprit: Worker, difficulty: Difficulty) -> None:
        rng, stage, timeline = self.rng, self.stage, self.stage.timeline
        scene = stage.layout.host_of[stage.layout.victim]
        self.lease(self.plot.holder, culprit, scene, stage.port, (timeline.taken, timeline.released))

        def decoy(name: str, port: int, life: tuple[int, int], protocol: str, address: str | None) -> None:
            self.lease(name, worker_at(rng, stage.runs[name], life[0]), scene, port, life, protocol, address)

        attempts = [master.start for master in stage.runs[stage.layout.victim]]
        last_failure = max(time for time in attempts if time < timeline.released)
        success = min(time for time in attempts if time > timeline.released)

        def throughout() -> tuple[int, int]:
            """Like the holder's socket, it closes between the last failed bind and the one that works."""
            opened = rng.randrange(timeline.stopped + 7, timeline.first_attempt - 1, 2)
            return opened, rng.randrange(last_failure + 1, success)

        for port, name in self.plot.mirages.items():
            decoy(name, port, throughout(), "tcp", None)
        if difficulty.lookalikes:
            first, second, third = rng.sample(self.plot.rivals, 3)
            brief = timeline.stopped + rng.randint(8, 25), timeline.taken - rng.randint(5, 30)
            decoy(first, stage.port, brief, "tcp", None)
            decoy(second, stage.port, throughout(), "udp", None)
            decoy(third, stage.port, throughout(), "tcp", LOOPBACK)

    def routine_leases(self) -> None:
        """One for each worker that lives long enough, on a port that nothing else ever wants."""
        rng = self.rng
        used = {socket.port for socket in self.sockets}
        for name, masters in self.stage.runs.items():
            home = self.stage.layout.host_of[name]
            for master in masters:
                tree = self.plot.trees[master.revision]
                for worker in master.workers:
                    port = rng.choice(span(setting(tree, name, home, "lease_ports")))
                    opened = rng.randint(worker.start, worker.end)
                    closed = opened + rng.randrange(20, 60 * MINUTE)
                    if closed < worker.end and port not in used and may_lease(tree, name, home, port):
                        used.add(port)
                        protocol, address = rng.choice([("tcp", None), ("udp", None), ("tcp", LOOPBACK)])
                        self.lease(name, worker, rng.choice(HOSTS), port, (opened, closed), protocol, address)


def draw_journal(rng: Random, plot: Plot, culprit: Worker, difficulty: Difficulty) -> dict[str, object]:
    journal = Journal(rng, plot)
    journal.listeners()
    journal.outage(culprit, difficulty)
    journal.routine_leases()
    return {
        "hosts": [host.name for host in HOSTS],
        "end": plot.stage.timeline.end,
        "sockets": [asdict(socket) for socket in journal.sockets],
    }
