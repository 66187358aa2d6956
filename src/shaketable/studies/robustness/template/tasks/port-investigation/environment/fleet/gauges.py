"""Each host's resource readings, one a minute, in percent."""

from collections.abc import Iterator
from random import Random

from .catalogue import GAUGES, HOUR, MINUTE, Host
from .plot import Stage


def readings(rng: Random, stage: Stage, host: Host, cause: str) -> Iterator[tuple[int, str]]:
    timeline = stage.timeline
    times = range(timeline.start + MINUTE, timeline.end, MINUTE)
    # One gauge is always nearly full, and one fills up only because the cause did.
    crowded, follower, spiky = rng.sample([name for name in GAUGES if name != cause], 3)
    series = {name: _wander(rng, len(times), *((94, 99) if name == crowded else (15, 80))) for name in GAUGES}

    def fill(name: str, since: int, until: int, ramp: int = 0) -> None:
        first, last = ((time - times.start) // MINUTE for time in (since, until))
        series[name][first:last] = [100] * (last - first)
        for back in range(1, ramp):
            series[name][first - back] = max(series[name][first - back], 100 - 2 * back)

    for time in rng.sample([time for time in times[:-10:10] if time not in timeline.incident], 12):
        fill(rng.choice(GAUGES), time, time + rng.randint(1, 2) * MINUTE)
    if host == stage.layout.sick_host:
        fill(spiky, timeline.sick_from - 3 * MINUTE, timeline.sick_from - MINUTE)
        fill(cause, timeline.sick_from, timeline.sick_until, ramp=40)
        later = timeline.sick_from + rng.randint(2, 4) * MINUTE
        fill(follower, later, timeline.sick_until + rng.randint(3, 9) * MINUTE, ramp=40)
    elif host == stage.layout.host_of[stage.layout.victim]:
        fill(spiky, timeline.stopped, timeline.stopped + 2 * MINUTE)
    # Elsewhere the crowded gauge may touch 100 for hours, but never three times in a row.
    if host != stage.layout.sick_host and (
        host == stage.layout.host_of[stage.layout.victim] or rng.random() < 0.6
    ):
        since = timeline.stopped - rng.randrange(HOUR // 2, 4 * HOUR)
        fill(crowded, since, timeline.released + rng.randrange(HOUR // 2, 2 * HOUR))
        levels = series[crowded]
        for index in range(2, len(levels)):
            if levels[index] == 100 and (levels[index - 2 : index] == [100, 100] or rng.random() < 0.15):
                levels[index] = rng.randint(97, 99)
    for index, time in enumerate(times):
        yield time, " ".join([f"{name}={series[name][index]}" for name in GAUGES])


def _wander(rng: Random, count: int, low: int, high: int) -> list[int]:
    level, levels = rng.randint(low, high), []
    for step in rng.choices((-1, 0, 1), (1, 6, 1), k=count):
        level = min(high, max(low, level + step))
        levels.append(level)
    return levels
