"""Each entry that the ledger can make, inside one transaction."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from sqlite3 import Connection
from typing import Literal

from shaketable.budget.database import Database
from shaketable.budget.owners import has_died

Basis = Literal["usage", "provider", "user"]


@dataclass(frozen=True)
class Hold:
    """The worst case of one call, or an earmark: what is left of a trial's cap, kept for it alone."""

    amount: int
    trial: str
    attempt: int
    is_earmark: bool = False
    base_url: str | None = None  # these three let a lost call be looked up
    api_key_env: str | None = None
    generation: str | None = None
    id: str = field(default_factory=lambda: uuid.uuid4().hex)


@dataclass(frozen=True)
class Totals:
    spent: int
    held: int
    lost: int  # the part of `held` that no waiting will free


class Books:
    def __init__(self, sql: Connection, locks: Path) -> None:
        self.sql = sql
        self._locks = locks

    def limit(self, budget: str) -> int | None:
        row = self.sql.execute("SELECT cap FROM budgets WHERE name = ?", [budget]).fetchone()
        return row["cap"] if row else None

    def set_limit(self, budget: str, cap: int) -> None:
        self.sql.execute(
            "INSERT INTO former_limits SELECT name, cap, ? FROM budgets WHERE name = ?", [time.time(), budget]
        )
        self.sql.execute(
            "INSERT INTO budgets VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET cap = ?2", [budget, cap]
        )

    def was_limit(self, budget: str, cap: int) -> bool:
        found = self.sql.execute("SELECT 1 FROM former_limits WHERE budget = ? AND cap = ?", [budget, cap])
        return found.fetchone() is not None

    def open_run(self, budget: str, run: str, experiment: str, folder: str) -> int:
        entry = self.sql.execute(
            "INSERT INTO runs (budget, id, experiment, folder) VALUES (?1, ?2, ?3, ?4)"
            " ON CONFLICT (budget, id) DO UPDATE SET folder = ?4 RETURNING key",
            [budget, run, experiment, folder],
        )
        return int(entry.fetchone()["key"])

    def totals(self, budget: str, run: str | None = None) -> Totals:
        chosen = "budget = ?1 AND (?2 IS NULL OR runs.id = ?2)"
        (spent,) = self.sql.execute(f"SELECT sum(spent) FROM runs WHERE {chosen}", [budget, run]).fetchone()
        held, lost = self.sql.execute(
            "SELECT sum(amount), sum(amount) FILTER (WHERE owner IS NULL)"
            f" FROM holds JOIN runs ON run = key WHERE {chosen}",
            [budget, run],
        ).fetchone()
        return Totals(spent or 0, held or 0, lost or 0)

    def hold(self, hold: Hold, run: int, owner: str) -> None:
        self.sql.execute(
            "INSERT INTO holds VALUES (:id, :run, :owner, :amount, :is_earmark, :at, :trial, :attempt,"
            " :generation, :base_url, :api_key_env)",
            vars(hold) | {"run": run, "owner": owner, "at": time.time()},
        )

    def adjust(self, earmark: str, by: int) -> None:
        self.sql.execute("UPDATE holds SET amount = amount + ? WHERE id = ?", [by, earmark])

    def name_generation(self, hold: str, generation: str) -> None:
        self.sql.execute("UPDATE holds SET generation = ? WHERE id = ?", [generation, hold])

    def release(self, hold: str) -> None:
        self.sql.execute("DELETE FROM holds WHERE id = ?", [hold])

    def lose(self, hold: str) -> None:
        self.sql.execute("UPDATE holds SET owner = NULL WHERE id = ?", [hold])

    def settle(self, hold: str, cost: int, basis: Basis) -> None:
        """Does nothing the second time, so that two processes may reconcile at once."""
        self.sql.execute(
            "INSERT INTO charges SELECT id, run, ?, amount, ?, trial, attempt, ? FROM holds WHERE id = ?",
            [cost, time.time(), basis, hold],
        )
        self.sql.execute(
            "UPDATE runs SET spent = spent + ? WHERE key = (SELECT run FROM holds WHERE id = ?)", [cost, hold]
        )
        self.release(hold)

    def lost(self, budget: str, run: str | None = None) -> list[Hold]:
        rows = self.sql.execute(
            "SELECT amount, trial, attempt, base_url, api_key_env, generation, holds.id AS id"
            " FROM holds JOIN runs ON run = key"
            " WHERE owner IS NULL AND budget = ?1 AND (?2 IS NULL OR runs.id = ?2) ORDER BY at",
            [budget, run],
        )
        return [Hold(**row) for row in rows]

    def reconciled(self, run: int) -> list[Hold]:
        """Calls that were lost and then settled, each with its cost as its amount."""
        rows = self.sql.execute(
            "SELECT amount, trial, attempt, id FROM charges WHERE run = ? AND basis != 'usage'", [run]
        )
        return [Hold(**row) for row in rows]

    def queue(self, owner: str, budget: str, since: float, amount: int) -> None:
        self.sql.execute(
            "INSERT INTO waiters VALUES (?1, ?2, ?3, ?4)"
            " ON CONFLICT (owner) DO UPDATE SET since = ?3, amount = ?4 WHERE since != ?3",
            [owner, budget, since, amount],
        )

    def leave_queue(self, owner: str) -> None:
        self.sql.execute("DELETE FROM waiters WHERE owner = ?", [owner])

    def others_waiting(self, owner: str, budget: str) -> list[tuple[float, int]]:
        rows = self.sql.execute(
            "SELECT since, amount FROM waiters WHERE budget = ? AND owner != ?", [budget, owner]
        )
        return [(since, amount) for since, amount in rows]

    def bury_the_dead(self) -> None:
        owners = "SELECT owner FROM holds WHERE owner IS NOT NULL UNION SELECT owner FROM waiters"
        for (owner,) in self.sql.execute(owners).fetchall():
            if has_died(self._locks, owner):
                self.wind_up(owner)

    def wind_up(self, owner: str) -> None:
        self.sql.execute("DELETE FROM holds WHERE owner = ? AND is_earmark", [owner])
        self.sql.execute("UPDATE holds SET owner = NULL WHERE owner = ?", [owner])
        self.leave_queue(owner)


@contextmanager
def open_books(database: Database) -> Iterator[Books]:
    with database.transaction() as sql:
        books = Books(sql, database.locks)
        books.bury_the_dead()
        yield books
