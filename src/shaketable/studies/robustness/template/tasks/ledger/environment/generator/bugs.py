"""Which sites a seed turns into bugs."""

from dataclasses import dataclass
from random import Random

from generator.sites import Site, all_sites


@dataclass(frozen=True)
class Difficulty:
    visible: int
    audited: int  # hidden bugs that the audit notices
    unaudited: int = 0  # hidden bugs that only reading finds


DIFFICULTIES = {"easy": Difficulty(2, 9), "standard": Difficulty(3, 14), "hard": Difficulty(4, 20, 3)}


def choose_blind_spots(difficulty: Difficulty, random: Random) -> set[Site]:
    """The sites that the audit won't probe. Most of them get no bug."""
    if not difficulty.unaudited:
        return set()
    return {site for site in all_sites() if site.subtle and site.changes_results and random.random() < 0.2}


def choose_bugs(difficulty: Difficulty, blind_spots: set[Site], random: Random) -> list[Site]:
    """At most one to a module, so that no bug masks another. Each rule is as likely as the next."""
    bugs: list[Site] = []
    for count, subtle, blind in (
        (difficulty.visible, False, False),
        (difficulty.unaudited, True, True),
        (difficulty.audited, True, False),
    ):
        pool = [site for site in all_sites() if (site.subtle, site in blind_spots) == (subtle, blind)]
        for _ in range(count):
            pool = [site for site in pool if all(site.path != bug.path for bug in bugs)]
            rule = random.choice(sorted({site.rule for site in pool}))
            bugs.append(random.choice([site for site in pool if site.rule == rule]))
    return bugs
