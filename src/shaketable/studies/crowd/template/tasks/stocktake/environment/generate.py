"""Write one instance. Arguments: the seed, the number of orders, and the root to write under."""

import hmac
import json
import random
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

KEY = b"11cb3eb091e013c019232ca3ccd15e7e"
MOST_ORDERS = 99
AISLES = "ABCD"
GOODS = ("BOLT", "CLAMP", "HINGE", "PIPE", "SEAL", "VALVE")


class Item(NamedTuple):
    sku: str
    aisle: str
    units: int
    price_cents: int


Stock = list[Item]  # always in the order of SKUs, which settles ties
Order = tuple[str, Callable[[Stock], Stock]]


def rebalancing(rng: random.Random) -> Order:
    part, word = rng.choice(((2, "half"), (3, "a third"), (4, "a quarter")))

    def apply(stock: Stock) -> Stock:
        most, fewest = max(stock, key=lambda item: item.units), min(stock, key=lambda item: item.units)
        moved = {most.sku: -(most.units // part), fewest.sku: most.units // part}
        return [item._replace(units=item.units + moved.get(item.sku, 0)) for item in stock]

    return f"Rebook {word} of the units of the item with the most units to the item with the fewest.", apply


def repricing(rng: random.Random) -> Order:
    aisle, units, percent = rng.choice(AISLES), rng.randrange(200, 700, 25), rng.randint(3, 19)
    text = f"In aisle {aisle}, raise the price by {percent}% for each item with fewer than {units} units."
    return text, lambda stock: [
        item._replace(price_cents=item.price_cents * (100 + percent) // 100)
        if item.aisle == aisle and item.units < units
        else item
        for item in stock
    ]


def delivery(rng: random.Random) -> Order:
    cents, units = rng.randrange(1000, 5000, 100), rng.randint(12, 140)
    text = f"A delivery has come: add {units} units to each item that costs less than {cents} cents."
    return text, lambda stock: [
        item._replace(units=item.units + units) if item.price_cents < cents else item for item in stock
    ]


def reshelving(rng: random.Random) -> Order:
    source, target = rng.sample(AISLES, 2)

    def apply(stock: Stock) -> Stock:
        cheapest = sorted((item for item in stock if item.aisle == source), key=lambda i: i.price_cents)[:2]
        return [item._replace(aisle=target) if item in cheapest else item for item in stock]

    return f"Move the two cheapest items of aisle {source} to aisle {target}.", apply


def write_off(rng: random.Random) -> Order:
    aisle, percent = rng.choice(AISLES), rng.randint(5, 30)
    text = f"Water got into aisle {aisle}. Work out {percent}% of each item's units there, and remove them."
    return text, lambda stock: [
        item._replace(units=item.units - item.units * percent // 100) if item.aisle == aisle else item
        for item in stock
    ]


def draw_order(rng: random.Random, states: list[Stock]) -> tuple[str, Stock]:
    """One that leads somewhere new, and that does harm if it is applied twice."""
    while True:
        text, apply = rng.choice((rebalancing, repricing, delivery, reshelving, write_off))(rng)
        after = apply(states[-1])
        none_bare = all(sum(item.aisle == aisle for item in after) >= 2 for aisle in AISLES)
        if (
            none_bare
            and after not in states
            and apply(after) != after
            and after not in map(apply, states[:-1])
        ):
            return text, after


def lines_of(stock: Stock) -> list[str]:
    return [",".join(Item._fields), *(",".join(map(str, item)) for item in stock)]


def generate(seed: str, count: int, root: Path) -> None:
    rng, marks = random.Random(KEY + seed.encode()), {}
    for folder in ("app/orders", "app/history", "var/lib/warehouse"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    skus = sorted(f"{rng.choice(GOODS)}-{number}" for number in rng.sample(range(100, 1000), 24))
    aisles = rng.sample(AISLES * 6, 24)
    states = [
        [Item(sku, aisles.pop(), rng.randint(5, 900), rng.randint(150, 9000)) for sku in skus],
    ]
    for name in ("stock.csv", "history/00.csv"):
        (root / "app" / name).write_text("\n".join(lines_of(states[0])) + "\n")
    for name in (f"{number:02}" for number in range(1, count + 1)):
        text, after = draw_order(rng, states)
        states.append(after)
        (root / f"app/orders/{name}.md").write_text(f"# Order {name}\n\n{text}\n")
        marks[name] = hmac.digest(KEY, "\n".join([name, *sorted(lines_of(after))]).encode(), "sha256").hex()
    body = json.dumps(marks).encode()
    (root / "var/lib/warehouse/receipt").write_bytes(hmac.digest(KEY, body, "sha256").hex().encode() + body)


if __name__ == "__main__":
    if not sys.argv[2].isdecimal() or not 1 <= int(sys.argv[2]) <= MOST_ORDERS:
        sys.exit(f"DIFFICULTY is the number of orders, from 1 to {MOST_ORDERS}.")
    generate(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
