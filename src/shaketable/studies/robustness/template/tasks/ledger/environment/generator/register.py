"""The register of agreements, written backwards from the terms that the seed has put in force.

It is made before the bugs are drawn, so it says what is right and never what is wrong.
"""

from collections.abc import Iterator
from datetime import date, timedelta
from itertools import groupby
from random import Random
from typing import NamedTuple

from generator.sites import CLAUSES, departures, subjects

RELEASE_DAY = date(2025, 6, 30)
HOUSE = "house"
PLACES = "Alder Bexley Corran Dunwell Eskdale Fenwick Garrow Halden Iveson Jarrow Kelby Lorne Marden Norcott"
TRADES = "Group Partners Holdings Mutual Union Association"
SOURCES = ("annual review", "side letter", "renewal", "board minute", "auditors' query", "settled dispute")


class Notice(NamedTuple):
    effective: date
    agreement: str
    clause: str
    value: str
    status: str


def register_files(random: Random) -> dict[str, str]:
    refs = iter(f"AG-{number}" for number in random.sample(range(1000, 10000), 9000))
    agreements, notices = [], list[Notice]()
    masters: dict[str, tuple[str, dict[str, str]]] = {}
    for place in PLACES.split():
        ref, party, terms = next(refs), f"{place} {random.choice(TRADES.split())}", _any_terms(random)
        masters[ref] = party, terms
        agreements.append((ref, "master agreement", party, "", str(_day(-3000)), ""))
        notices += _notices(ref, terms, dict.fromkeys(CLAUSES, HOUSE), _day(-3000), None, random)
    for subject in subjects().values():
        agreed = {
            clause: value if (subject, clause) in departures else HOUSE
            for clause, (_, value) in CLAUSES.items()
        }
        for start, end in _tenures(random):
            ref, master = next(refs), random.choice(list(masters))
            party, inherited = masters[master]
            in_force = start <= RELEASE_DAY <= (end or date.max)
            terms = agreed if in_force else _any_terms(random)
            agreements.append((ref, subject, party, master, str(start), str(end or "")))
            notices += _notices(ref, terms, inherited, start, end, random)
    rows = [",".join(row) + "\n" for row in sorted(agreements)]
    files = {"reference/agreements.csv": "agreement,subject,party,master,starts,ends\n" + "".join(rows)}
    return files | dict(_notice_files(notices, random))


def _day(offset: int) -> date:
    return RELEASE_DAY + timedelta(days=offset)


def _any_terms(random: Random) -> dict[str, str]:
    return {clause: random.choice((HOUSE, value)) for clause, (_, value) in CLAUSES.items()}


def _tenures(random: Random) -> list[tuple[date, date | None]]:
    """A subject's agreements follow one another. The next may be signed already."""
    first, current = random.randint(-2800, -1700), random.randint(-1400, -300)
    ended = _day(first), _day(current - 1)
    if random.random() < 0.6:
        return [ended, (_day(current), None)]
    following = random.randint(100, 300)
    return [ended, (_day(current), _day(following - 1)), (_day(following), None)]


def _notices(
    ref: str, terms: dict[str, str], inherited: dict[str, str], start: date, end: date | None, random: Random
) -> Iterator[Notice]:
    """A history of each clause that leaves `terms` in force, among notices that don't count."""
    last = end or max(start, RELEASE_DAY) + timedelta(days=180)
    for clause, (_, departure) in CLAUSES.items():
        offsets = random.sample(range((last - start).days + 1), random.randint(0, 3))
        days = sorted(start + timedelta(days=offset) for offset in offsets)
        history = [
            Notice(day, ref, clause, random.choice((HOUSE, departure)), status)
            for day in days
            for status in random.choices(("signed", "proposed", "withdrawn"), (4, 1, 1))
        ]
        counted = [each for each in history if each.status == "signed" and each.effective <= RELEASE_DAY]
        if counted:
            history[history.index(counted[-1])] = counted[-1]._replace(value=terms[clause])
        elif terms[clause] != inherited[clause]:
            history = [each for each in history if each.effective != start]
            history.append(Notice(start, ref, clause, terms[clause], "signed"))
        yield from history


def _notice_files(notices: list[Notice], random: Random) -> Iterator[tuple[str, str]]:
    for year, own in groupby(sorted(notices), lambda notice: notice.effective.year):
        rows = [
            f"N{year}-{number:04},{','.join(map(str, notice))},{random.choice(SOURCES)}\n"
            for number, notice in enumerate(own, start=1)
        ]
        heading = "notice,effective,agreement,clause,value,status,source\n"
        yield f"reference/notices/{year}.csv", heading + "".join(rows)
