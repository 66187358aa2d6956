"""Who calls whom, who runs where, and what is going to fail when."""

from dataclasses import dataclass
from datetime import UTC, datetime
from random import Random

from .catalogue import DAY, HOSTS, HOUR, MINUTE, SERVICES, TIERS, Host


@dataclass(frozen=True)
class Layout:
    needs: dict[str, list[str]]
    uses: dict[str, list[str]]
    host_of: dict[str, Host]
    port_base: dict[Host, int]
    serial: int  # of the inventory
    front: str  # serves the route in the ticket
    victim: str
    sick_host: Host  # fails at the same time, and has nothing to do with it

    def services_on(self, host: Host) -> list[str]:
        return [name for name in SERVICES if self.host_of[name] == host]


@dataclass(frozen=True)
class Timeline:
    """Seconds since 1970. Masters start on odd seconds, and what decides their fate falls on even ones."""

    start: int
    end: int
    stopped: int  # the victim is stopped for a release
    first_attempt: int
    taken: int  # its port, by the holder
    released: int
    sick_from: int
    sick_until: int

    @property
    def incident(self) -> range:
        """Both failures, with a margin. Routine upsets stay out, so that each question has one answer."""
        return range(self.stopped - 40 * MINUTE, max(self.released, self.sick_until) + 20 * MINUTE)


def needed_by(needs: dict[str, list[str]], service: str) -> set[str]:
    return {service}.union(*(needed_by(needs, other) for other in needs[service]))


def draw_layout(rng: Random, depth: int) -> Layout:
    needs: dict[str, list[str]] = {name: [] for name in SERVICES}
    uses: dict[str, list[str]] = {name: [] for name in SERVICES}
    for level, tier in enumerate(TIERS[:-1]):
        for name in tier:
            needs[name] = rng.sample(TIERS[level + 1], 2)
            spare = [other for later in TIERS[level + 1 :] for other in later if other not in needs[name]]
            uses[name] = rng.sample(spare, rng.randint(1, 2))
    front = rng.choice(TIERS[0])
    vital = needed_by(needs, front)
    victim = rng.choice([name for name in TIERS[depth] if name in vital])

    # The front complains of a service on the sick host, but can do without all of them.
    missed = rng.choice([name for name in TIERS[1] if name not in vital])
    uses[front] = list(dict.fromkeys([*uses[front], missed]))
    each = len(SERVICES) // len(HOSTS)
    order = [missed, *rng.sample([name for name in SERVICES if name not in vital | {missed}], each - 1)]
    order += rng.sample([name for name in SERVICES if name not in order], len(SERVICES) - each)
    hosts = rng.sample(HOSTS, len(HOSTS))
    host_of = {name: hosts[place // each] for place, name in enumerate(order)}
    port_base = dict(zip(HOSTS, rng.sample(range(21000, 30000, 1000), len(HOSTS)), strict=True))
    return Layout(needs, uses, host_of, port_base, rng.randint(21, 39), front, victim, hosts[0])


def draw_timeline(rng: Random) -> Timeline:
    start = int(datetime(2026, 1, 5, tzinfo=UTC).timestamp()) + rng.randrange(280) * DAY
    stopped = start + 3 * DAY + rng.randrange(7 * HOUR, 12 * HOUR, 2)
    first_attempt = stopped + rng.randrange(151, 280, 2)
    released = stopped + rng.randrange(32 * MINUTE, 55 * MINUTE, 2)
    return Timeline(
        start=start,
        end=start + 4 * DAY,
        stopped=stopped,
        first_attempt=first_attempt,
        taken=stopped + rng.randrange(70, 130, 2),
        released=released,
        sick_from=(stopped // MINUTE - rng.randint(2, 9)) * MINUTE,
        sick_until=(released // MINUTE + rng.randint(-5, 12)) * MINUTE,
    )
