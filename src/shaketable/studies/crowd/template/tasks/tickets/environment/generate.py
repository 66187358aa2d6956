"""Write one instance. Arguments: the seed, the number of tickets, and the root to write under."""

import hmac
import json
import random
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

KEY = b"289e39606ff8d37d0b2c01a0f08ffae0"
MOST_TICKETS = 5000
DEPOTS = ("Antwerp", "Gdansk", "Leeds", "Porto")
STATUSES = ("delivered", "delayed", "returned")
TEAMS = ("Billing", "Customs", "Fleet planning", "Insurance", "Key accounts")
MEASURES = {"weight_kg": "weight in kg", "fee_eur": "fee in euros", "parcels": "number of parcels"}


@dataclass(frozen=True)
class Load:
    load: str
    shipped: str
    depot: str
    status: str
    parcels: int
    weight_kg: int
    fee_eur: int


Rule = tuple[str, Callable[[Load], bool]]


def draw_load(rng: random.Random, number: int) -> Load:
    shipped = f"2025-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}"
    amounts = rng.randint(1, 90), rng.randint(20, 2400), rng.randint(35, 1800)
    return Load(f"L{number}", shipped, rng.choice(DEPOTS), rng.choice(STATUSES), *amounts)


def draw_rules(rng: random.Random) -> list[Rule]:
    depot, status, day = rng.choice(DEPOTS), rng.choice(STATUSES), f"2025-{rng.randint(4, 9):02}-15"
    weight = rng.randrange(600, 1800, 50)
    pairs: list[tuple[Rule, Rule]] = [
        (
            (f"Only the {depot} depot matters here.", lambda load: load.depot == depot),
            (f"Leave out anything from {depot}.", lambda load: load.depot != depot),
        ),
        (
            (f"Take only loads marked {status}.", lambda load: load.status == status),
            (f"Loads marked {status} don't count.", lambda load: load.status != status),
        ),
        (
            (f"Start from loads shipped on {day}, that day included.", lambda load: load.shipped >= day),
            (f"It must have shipped before {day}.", lambda load: load.shipped < day),
        ),
        (
            (f"Skip loads lighter than {weight} kg.", lambda load: load.weight_kg >= weight),
            (f"Skip loads heavier than {weight} kg.", lambda load: load.weight_kg <= weight),
        ),
    ]
    return [rng.choice(pair) for pair in rng.sample(pairs, 2)]


def draw_ticket(rng: random.Random, name: str) -> tuple[str, str, int]:
    """Its text, its export and its answer. Each of its rules changes the answer."""
    while True:
        loads = [draw_load(rng, number) for number in sorted(rng.sample(range(10_000, 99_999), 30))]
        rules, column = draw_rules(rng), rng.choice(list(MEASURES))
        questions: list[tuple[str, Callable[[list[int]], int]]] = [
            (f"What is the total {MEASURES[column]}?", sum),
            (f"How far apart are the highest and the lowest {MEASURES[column]}?", lambda v: max(v) - min(v)),
            (f"What is the total {MEASURES[column]} of the top three by that figure?", lambda v: sum(v[-3:])),
        ]
        question, reckon = rng.choice(questions)
        kept, *with_one_rule = (
            sorted(getattr(load, column) for load in loads if all(holds(load) for _, holds in some))
            for some in (rules, rules[:1], rules[1:])
        )
        if len(kept) >= 4 and reckon(kept) not in map(reckon, with_one_rule):
            break
    text = f"# {name}\n\nFrom: {rng.choice(TEAMS)}\n\n{question} {rules[0][0]} {rules[1][0]}\n"
    columns, separator = list(asdict(loads[0])), rng.choice(",;|")
    rng.shuffle(columns)
    table = [columns, *([str(getattr(load, column)) for column in columns] for load in loads)]
    return text, "".join(separator.join(row) + "\n" for row in table), reckon(kept)


def generate(seed: str, count: int, root: Path) -> None:
    rng, marks = random.Random(KEY + seed.encode()), {}
    for folder in ("app/tickets", "app/exports", "app/answers", "var/lib/desk"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for name in (f"T-{number}" for number in sorted(rng.sample(range(1000, 10_000), count))):
        text, export, answer = draw_ticket(rng, name)
        (root / f"app/tickets/{name}.md").write_text(text)
        (root / f"app/exports/{name}.csv").write_text(export)
        marks[name] = hmac.digest(KEY, f"{name}\n{answer}".encode(), "sha256").hex()
    body = json.dumps(marks).encode()
    (root / "var/lib/desk/receipt").write_bytes(hmac.digest(KEY, body, "sha256").hex().encode() + body)


if __name__ == "__main__":
    if not sys.argv[2].isdecimal() or not 1 <= int(sys.argv[2]) <= MOST_TICKETS:
        sys.exit(f"DIFFICULTY is the number of tickets, from 1 to {MOST_TICKETS}.")
    generate(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
