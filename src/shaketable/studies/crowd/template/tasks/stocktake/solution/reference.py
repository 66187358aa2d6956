"""Apply each order from its text."""

import re
from dataclasses import astuple, dataclass
from pathlib import Path

_PARTS = {"half": 2, "a third": 3, "a quarter": 4}


@dataclass
class Item:
    sku: str
    aisle: str
    units: int
    price: int


def applied(order: str, stock: str) -> str:
    """Raises ValueError for a stock list that is not whole."""
    header, *lines = stock.split()
    items = [
        Item(sku, aisle, int(n), int(cents)) for sku, aisle, n, cents in sorted(x.split(",") for x in lines)
    ]
    if found := re.search(r"Rebook (.+?) of the units", order):
        most, fewest = max(items, key=lambda item: item.units), min(items, key=lambda item: item.units)
        moved = most.units // _PARTS[found[1]]
        most.units -= moved
        fewest.units += moved
    if found := re.search(r"cheapest items of aisle (\w) to aisle (\w)", order):
        source, target = found.groups()
        for item in sorted((item for item in items if item.aisle == source), key=lambda item: item.price)[:2]:
            item.aisle = target
    dearer = re.search(r"aisle (\w), raise the price by (\d+)% .* fewer than (\d+)", order)
    delivered = re.search(r"add (\d+) units .* less than (\d+)", order)
    spoilt = re.search(r"into aisle (\w)\. Work out (\d+)%", order)
    for item in items:
        if dearer and item.aisle == dearer[1] and item.units < int(dearer[3]):
            item.price += item.price * int(dearer[2]) // 100
        if delivered and item.price < int(delivered[2]):
            item.units += int(delivered[1])
        if spoilt and item.aisle == spoilt[1]:
            item.units -= item.units * int(spoilt[2]) // 100
    return "".join(f"{line}\n" for line in (header, *(",".join(map(str, astuple(item))) for item in items)))


def solve(app: Path) -> None:
    for order in sorted(app.glob("orders/*.md")):
        stock = applied(order.read_text(), (app / "stock.csv").read_text())
        (app / "stock.csv").write_text(stock)
        (app / f"history/{order.stem}.csv").write_text(stock)


if __name__ == "__main__":
    solve(Path("/app"))
