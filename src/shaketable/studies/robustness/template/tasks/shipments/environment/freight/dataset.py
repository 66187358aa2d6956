"""One period's data folder, with the register that it should give."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone
from itertools import accumulate, count
from random import Random

from . import zones
from .catalogue import DEPOTS
from .conventions import DEPOT_COUNT, Depot, place
from .network import Network
from .traffic import Event, Traffic
from .writing import ExportWriter

WEEKS = 5
# What is sent besides each depot's weekly exports.
_MISHAPS = {"replaced": 12, "draft": 5, "draft replacement": 4, "copy": 9}


@dataclass
class Dataset:
    depots: list[Depot]
    files: dict[str, bytes] = field(default_factory=dict)
    register: list[list[str]] = field(default_factory=list)
    words: set[str] = field(default_factory=set)


def make_dataset(rng: Random, network: Network, start: datetime, manifests: int, *, visible: bool) -> Dataset:
    """`manifests` is about how many a depot loads in a week."""
    data = Dataset(place(rng, network, visible=visible))
    every_rule = network.difficulty.shows_every_rule or not visible
    serials = accumulate((rng.randint(1, 9) for _ in count()), initial=rng.randrange(1_000_000, 8_000_000))
    kinds = [kind for kind, times in _MISHAPS.items() for _ in range(times)]
    mishaps = dict(zip(rng.sample(range(DEPOT_COUNT * WEEKS), len(kinds)), kinds, strict=True))
    for index, depot in enumerate(data.depots):
        traffic = Traffic(rng, network, depot, serials)
        writer = ExportWriter(rng, network, depot, long_remarks=every_rule)
        placings = _placings(rng, depot, start + timedelta(weeks=WEEKS))
        exports = []
        for week in range(WEEKS):
            monday, mishap = start + timedelta(weeks=week), mishaps.get(index * WEEKS + week)
            events = traffic.week(monday, round(manifests * rng.uniform(0.7, 1.3)))
            spoilt: list[Event] = []
            if mishap and mishap != "copy":
                never_happened = Traffic(rng, network, depot, serials).week(monday, 2)
                spoilt = events[: len(events) * 2 // 3] + never_happened
            placing = next(placings)
            if mishap == "replaced":
                exports.append(writer.export(spoilt, placing))
                placing = next(placings) | {"replaces": placing["export-id"]}
            exports += [writer.export(events, placing)] * (2 if mishap == "copy" else 1)
            if mishap and mishap.startswith("draft"):
                claim = {"replaces": placing["export-id"]} if every_rule and mishap != "draft" else {}
                exports.append(writer.export(spoilt, next(placings) | claim | {"status": "draft"}))
        for ticket, content in zip(rng.sample(range(16**5), len(exports)), exports, strict=True):
            data.files[f"exports/{depot.code.lower()}_{ticket:05x}.{depot.extension}"] = content
        data.register += traffic.register()
        data.words |= writer.words
    homes = sorted(f"{depot.code},{','.join(DEPOTS[depot.code])}\n" for depot in data.depots)
    data.files["depots.csv"] = "".join(["depot,city,zone\n", *homes]).encode()
    data.files["zones.csv"] = zones.table().encode()
    return data


def _placings(rng: Random, depot: Depot, closed: datetime) -> Iterator[dict[str, str]]:
    """The metadata of a depot's exports, in their true order. Sorting it as text gives another."""
    moment = closed.replace(hour=14, tzinfo=UTC)
    for sequence in count(rng.choice((7, 8, 97, 98))):
        moment += timedelta(seconds=rng.randrange(600, 3000))
        placing = {"export-id": f"X{rng.getrandbits(48):012X}"}
        if depot.order != "clock":
            placing["sequence"] = str(sequence)
        if depot.order != "sequence":
            drift = timedelta(minutes=rng.randint(-180, 180) if depot.order == "both" else 0)
            server = timezone(timedelta(hours=rng.choice((-5, 0, 1, 8))))
            placing["exported"] = (moment + drift).astimezone(server).isoformat()
        yield placing
