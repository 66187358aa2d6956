"""Plausible single values, chosen by the name of the parameter or field that they are for."""

from collections.abc import Sequence
from datetime import date, timedelta
from decimal import Decimal
from functools import cache
from random import Random
from typing import TypeVar

from daybook.core.dates import add_months, month_end
from daybook.core.documents import Status

T = TypeVar("T")

PARTIES = ("ASHBY FOODS", "BRENT & CO", "CALDER MILLS", "DUNMORE LTD", "ELM STUDIO", "FARROW HIRE")
STAFF = ("A OKAFOR", "B LINDQVIST", "C MORENO", "D HALE", "E TANAKA", "F DUBOIS")
ACCOUNTS = ("1000", "1000", "1200", "2100", "3000", "4000", "5000", "5200", "5400")
FRACTIONS = tuple(map(Decimal, ("0.025", "0.05", "0.075", "0.1", "0.125", "0.15", "0.2", "0.25", "0.175")))
KINDS = {
    "fraction": "rate share discount uplift",
    "quote": "quote",
    "step": "tolerance_quote",
    "price": "price wage unit_cost",
    "hours": "hour",
    "small": "tolerance fee salvage deposit advance advanced allowance freight material protected",
    "paid": "paid",
    "debt": "principal withheld facility",
    "large": "salary",
    "store": "limit_unit",
    "signed": "balance profit change error net Line.amount Transaction.amount ForeignItem.amount Sale.amount",
    "days": "day",
    "months": "month",
    "life": "life_month Loan.month",
    "count": "count weight",
    "later": "as_of due pay_day filing_day claim_day",
}
_KIND_OF = {name: kind for kind, names in KINDS.items() for name in names.split()}


@cache
def kind_of(name: str) -> str:
    """`Owner.some_words` is looked up whole, then without its owner, then by its last word."""
    name = name.removesuffix("s")
    field = name.rpartition(".")[2]
    return _KIND_OF.get(name) or _KIND_OF.get(field) or _KIND_OF.get(field.rpartition("_")[2], "")


class Scene:
    """The mood of one call. Each kind of awkwardness is on or off by itself, so that some calls show one
    bug alone. Coarse dates and amounts make values meet, which is where most rules bite."""

    def __init__(self, random: Random, people: bool) -> None:
        self.chance = random.random
        self.mixed_status = self.chance() < 0.35
        self.mixed_spelling = self.chance() < 0.35
        self.shuffled = self.chance() < 0.4
        self.negatives = self.pick((0.1, 0.4, 0.6))
        self.amount_grain = self.pick((1, 10, 10, 5000, 5000))
        self.date_grain = self.pick(("day", "day", "fortnight", "fortnight", "month"))
        self.first_day = date(2023, 1, 1) + timedelta(days=self.between(0, 900))
        if self.chance() < 0.25:
            self.first_day = month_end(self.first_day)
        self.document_day = self.first_day
        first = self.between(0, 3)
        self.parties = (STAFF if people else PARTIES)[first : first + self.pick((1, 2, 3))]
        self.serial = self.between(100, 900)

    def between(self, low: int, high: int) -> int:
        return low + int(self.chance() * (high - low + 1))

    def pick(self, options: Sequence[T]) -> T:
        return options[int(self.chance() * len(options))]

    def decimal(self, name: str) -> Decimal:
        coarse = self.amount_grain == 5000
        match kind_of(name):
            case "fraction":
                return self.pick(FRACTIONS)
            case "quote":
                return Decimal(self.between(21, 26) * 500 if coarse else self.between(10500, 13000)).scaleb(
                    -4
                )
            case "step":
                return Decimal(self.between(2, 8)).scaleb(-2)
            case "price" if coarse:
                return Decimal(self.between(1, 2) * 500).scaleb(-2)
            case "price" if "cost" in name and self.chance() < 0.5:
                return Decimal(self.between(4000, 30000)).scaleb(-3)
            case "price":
                return Decimal(self.between(400, 3000)).scaleb(-2)
            case "hours":
                return Decimal(self.between(7, 10)) if coarse else Decimal(self.between(20, 48)) / 4
            case "paid" if self.chance() < 0.5:
                return Decimal("0.00")
            case "small":
                return self._money(1, 10000)
            case "debt":
                return self._money(10000, 50000 if coarse else 400000)
            case "large":
                return self._money(2_000_000, 6_000_000)
            case "signed" if self.chance() < self.negatives:
                return -self._money(1, 20000 if coarse else 90000)
        return self._money(1, 20000 if coarse else 90000)

    def _money(self, low: int, high: int) -> Decimal:
        grain = self.amount_grain
        return Decimal(self.between(-(-low // grain), high // grain) * grain).scaleb(-2)

    def integer(self, name: str) -> int:
        match kind_of(name):
            case "days":
                return self.pick((7, 10, 14, 21, 30) if self.date_grain == "day" else (15, 15, 30))
            case "months":
                return self.pick((1, 1, 2, 3))
            case "life":
                return self.pick((2, 3, 4, 6))
            case "store":
                return self.between(6, 16) * 10
            case "count":
                return self.between(2, 4)
        units = self.between(1, 4) * 10 if self.amount_grain == 5000 else self.between(1, 45)
        return -units if kind_of(name) == "signed" and self.chance() < 0.5 else units

    def day(self, name: str, low: int = 0, high: int = 4) -> date:
        """A day between two of the scene's fortnights."""
        if name.endswith(".due"):
            return self.document_day + timedelta(days=self.pick((15, 15, 30)))
        day = self._day(*((2, 6) if kind_of(name) == "later" else (low, high)))
        if name.endswith(".day"):
            self.document_day = day
        return day

    def _day(self, low: int, high: int) -> date:
        if self.date_grain == "month":
            return add_months(self.first_day, self.between(low, high) // 2)
        if self.date_grain == "fortnight":
            return self.first_day + timedelta(days=15 * self.between(low, high))
        return self.first_day + timedelta(days=self.between(15 * low, 15 * high))

    def text(self, name: str) -> str:
        if name.endswith("account"):
            return self.pick(ACCOUNTS)
        if name.endswith(".ref"):
            self.serial += self.between(1, 9)
            return f"{name[:3].upper()}-{self.serial}"
        party = self.pick(self.parties)
        if self.mixed_spelling:
            return self.pick((party, party.title(), f"{party} ", party.title().replace(" ", "  ", 1)))
        return party

    def status(self) -> Status:
        return self.pick((*Status, Status.POSTED)) if self.mixed_status else Status.POSTED
