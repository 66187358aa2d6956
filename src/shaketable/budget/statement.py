"""What `shaketable budget` shows and changes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from shaketable.budget.books import Books, open_books
from shaketable.budget.database import ledger_file, open_database
from shaketable.budget.money import to_nano, to_usd
from shaketable.core.base import Frozen
from shaketable.core.budget import MAX_USD, dollars
from shaketable.core.errors import ShaketableError
from shaketable.support.spelling import suggest


class RunSpending(Frozen):
    experiment: str
    folder: str
    spent_usd: float
    held_usd: float


class Budget(Frozen):
    version: Literal[1] = 1
    name: str
    limit_usd: float
    spent_usd: float
    held_usd: float
    remaining_usd: float
    lost_usd: float  # the part of `held_usd` that is for calls whose usage never arrived
    lost_calls: int
    experiments: list[RunSpending]


def statements() -> list[Budget]:
    if not ledger_file().exists():
        return []
    with open_database() as database, open_books(database) as books:
        return [_statement(books, name) for name in _names(books)]


def statement(name: str) -> Budget:
    with books_of(name) as books:
        return _statement(books, name.strip())


def change_limit(name: str, usd: float) -> None:
    """Makes the budget if there is none of that name."""
    _check_amount(usd)
    name = name.strip()
    if not (name.isprintable() and 1 <= len(name) <= 100):
        raise ShaketableError("A budget's name is 1 to 100 printable characters.")
    with open_database() as database, open_books(database) as books:
        totals = books.totals(name)
        if to_nano(usd) < (used := totals.spent + totals.held):
            raise ShaketableError(
                f"The budget '{name}' has {dollars(to_usd(used))} spent or held, so its limit can't go"
                f" below {to_usd(used):.9f}".rstrip("0").rstrip(".")
                + "."
            )
        books.set_limit(name, to_nano(usd))


def settle_lost(name: str, usd: float) -> None:
    """Take the user's word for what the lost calls cost together, and share it out by their holds."""
    _check_amount(usd)
    with books_of(name) as books:
        lost = books.lost(name.strip())
        if not lost:
            raise ShaketableError(f"The budget '{name}' has no lost call to settle.")
        cost, held = to_nano(usd), sum(hold.amount for hold in lost)
        for hold in lost:
            share = cost * hold.amount // held if held else cost
            books.settle(hold.id, share, "user")
            cost, held = cost - share, held - hold.amount


@contextmanager
def books_of(name: str) -> Iterator[Books]:
    with open_database() as database, open_books(database) as books:
        if not name.isprintable() or books.limit(name.strip()) is None:
            hint = suggest(name, _names(books)) or "A paid run makes one, and so does --limit."
            raise ShaketableError(f"No budget is named {name!r}. {hint}")
        yield books


def _check_amount(usd: float) -> None:
    if not 0 <= usd <= MAX_USD:
        raise ShaketableError(f"An amount should be from 0 to {MAX_USD:,} dollars, not {usd:g}.")


def _names(books: Books) -> list[str]:
    return [name for (name,) in books.sql.execute("SELECT name FROM budgets ORDER BY name")]


def _statement(books: Books, name: str) -> Budget:
    name, limit = books.sql.execute("SELECT name, cap FROM budgets WHERE name = ?", [name]).fetchone()
    totals = books.totals(name)
    held = dict(map(tuple, books.sql.execute("SELECT run, sum(amount) FROM holds GROUP BY run")))
    runs = books.sql.execute("SELECT * FROM runs WHERE budget = ? ORDER BY key", [name])
    return Budget(
        name=name,
        limit_usd=to_usd(limit),
        spent_usd=to_usd(totals.spent),
        held_usd=to_usd(totals.held),
        remaining_usd=to_usd(limit - totals.spent - totals.held),
        lost_usd=to_usd(totals.lost),
        lost_calls=len(books.lost(name)),
        experiments=[
            RunSpending(
                experiment=run["experiment"],
                folder=run["folder"],
                spent_usd=to_usd(run["spent"]),
                held_usd=to_usd(held.get(run["key"], 0)),
            )
            for run in runs
        ],
    )
