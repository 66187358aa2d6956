"""Find the faults and the packing terms as an agent must, from the data, the checker and the desk.

Usage: investigate.py DATA_DIR CHECKER...; prints the contents of faults.json.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from reconcile import Faults, live_consignments, write_register

# These stand in for a reader's judgement: they know the desk's turns of phrase, and nothing of the seed.
YES = "stands as asked|Entered today|in force from|hardly refuse|gone through|Carried out|settled on|put down"
NO = "won't have it|never signed|nothing changes|disregard|It is off|in error|overruled|fell apart"
VALUES = {
    "who holds it": r"\w+ (?:Trading|Industries|Brands)",
    "who packs for them": r"\w+ (?:Packing|Fulfilment)",
    "what they pack in": r"\w+ (?:crate|cage|tote)",
    "empty weight": r"[\d.]+(?= kg)",
    "who supplies it": r"\w+ pool",
    "where it delivers": r"[A-Z]\w+(?:, [A-Z]\w+){3,}",
}


def output(*command: str) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout


def standing(desk: Sequence[str], subject: str, matter: str) -> str:
    ids = [line.split()[0] for line in output(*desk, "search", f"{subject}: {matter}").splitlines()]
    tickets = output(*desk, "show", *ids).strip().split("\n\n")
    granted = [text for text in tickets if re.fullmatch(YES, re.findall(f"{YES}|{NO}", text)[-1])]
    return str(re.findall(VALUES[matter], granted[-1])[-1])


def terms_of(desk: Sequence[str], account: str) -> tuple[int, list[str]]:
    packer = standing(desk, standing(desk, account, "who holds it"), "who packs for them")
    container = standing(desk, packer, "what they pack in")
    cities = standing(desk, standing(desk, container, "who supplies it"), "where it delivers")
    return round(float(standing(desk, container, "empty weight")) * 1000), cities.split(", ")


def investigate(data: Path, checker: list[str], desk: Sequence[str] = ("desk",)) -> Faults:
    book = live_consignments(data)
    faults: Faults = {}

    def failing(check: str) -> set[str]:
        with tempfile.NamedTemporaryFile() as draft:
            write_register(book, faults, Path(draft.name))
            return set(output(*checker, draft.name, "--list", check).split())

    # Accounts come first: a manifest with the wrong members gets no other check.
    for field, check in (("account", "members"), ("scale", "weight"), ("terminal", "dispatched")):
        failed = failing(check)
        suspected, cleared = set(), set()
        for item in book.values():
            if item.booking["account"] in faults.get("account", ()):
                continue
            if item.booking["manifest"] in failed:
                suspected.add(item.booking[field])
            elif field != "terminal" or item.offset:  # where local time is UTC, any terminal looks right
                cleared.add(item.booking[field])
        faults[field] = sorted(suspected - cleared)

    # Containers are used at some depots only, so a passing manifest clears no account.
    loads = sorted({(item.booking["account"], item.booking["manifest"]) for item in book.values()})
    failed, faults["packing"] = failing("weight"), {}
    while suspects := Counter(account for account, manifest in loads if manifest in failed):
        [(commonest, _)] = suspects.most_common(1)
        faults["packing"][commonest] = terms_of(desk, commonest)
        failed -= {manifest for account, manifest in loads if account == commonest}
    return faults


if __name__ == "__main__":
    print(json.dumps(investigate(Path(sys.argv[1]), sys.argv[2:])))
