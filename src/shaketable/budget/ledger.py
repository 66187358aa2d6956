"""The ledger: a SQLite file of budgets, holds and costs, which any number of processes share.

Amounts are whole nanodollars (billionths of a dollar), so that sums are exact. A hold's owner is the process
that is waiting for its call, and is named by a lock file.
"""

import errno
import fcntl
import json
import math
import secrets
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from shaketable.core.budget import MAX_USD
from shaketable.core.errors import ShaketableError
from shaketable.core.files import data_folder
from shaketable.core.locks import owner_has_died

LEDGER_VERSION = 1
_NANO_PER_USD = 10**9
_BUSY_SEC = 60
SILENT_WAITER_SEC = 3  # a waiting process that gives no sign for this long is taken to be suspended
_SCHEMA = f"""
BEGIN;
CREATE TABLE budgets (name TEXT PRIMARY KEY COLLATE NOCASE, cap INTEGER NOT NULL);
CREATE TABLE former_limits (budget TEXT COLLATE NOCASE, cap INTEGER, until REAL);
CREATE TABLE runs (
    key INTEGER PRIMARY KEY, budget TEXT COLLATE NOCASE, id TEXT, experiment TEXT, folder TEXT,
    spent INTEGER NOT NULL DEFAULT 0, UNIQUE (budget, id)
);
-- A hold with no owner is lost: its call may have been billed, and nobody is waiting for the usage.
CREATE TABLE holds (
    id TEXT PRIMARY KEY, run INTEGER, owner TEXT, amount INTEGER, is_earmark INTEGER, at REAL,
    trial TEXT, attempt INTEGER, generation TEXT, base_url TEXT, api_key_env TEXT
);
CREATE TABLE charges (
    id TEXT PRIMARY KEY, run INTEGER, amount INTEGER, reserved INTEGER, at REAL,
    trial TEXT, attempt INTEGER, basis TEXT
);
CREATE INDEX reconciled ON charges (run) WHERE basis != 'usage';
CREATE TABLE waiters (owner TEXT PRIMARY KEY, budget TEXT COLLATE NOCASE, since REAL, amount INTEGER);
PRAGMA user_version = {LEDGER_VERSION};
COMMIT;
"""

Basis = Literal["usage", "provider", "user"]  # where a charge's amount came from


def to_nano(usd: float) -> int:
    """Convert dollars to nanodollars, rounding up after floating-point noise has been removed."""
    return math.ceil(round(min(usd, MAX_USD) * _NANO_PER_USD, 3))


def to_usd(nano: int) -> float:
    return nano / _NANO_PER_USD


def ledger_file() -> Path:
    return data_folder() / "budgets.sqlite"


class Database:
    """A connection to the ledger file, which is created if it doesn't exist."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.locks = file.with_suffix(".locks")
        self.locks.mkdir(parents=True, exist_ok=True)
        # SQLite's busy timeout doesn't cover the switch to a write-ahead log, so we take our own lock.
        with self.translating_errors(), open(self.locks / "opening", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self.sql = sqlite3.connect(file, _BUSY_SEC, isolation_level=None, check_same_thread=False)
            self.sql.row_factory = sqlite3.Row
            (version,) = self.sql.execute("PRAGMA user_version").fetchone()
            if version > LEDGER_VERSION:
                raise ShaketableError(f"{file}: has ledger version {version}. Upgrade Shaketable to open it.")
            self.sql.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")
            if not version:
                self.sql.executescript(_SCHEMA)

    def close(self) -> None:
        self.sql.close()

    def show_running(self, owner: str) -> None:
        """Touch an owner's lock file, which keeps its place in the queue."""
        (self.locks / owner).touch()

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        """Turn SQLite's errors into ones that name the file and can be shown to the user."""
        try:
            yield
        except sqlite3.OperationalError as error:
            is_busy = error.sqlite_errorcode == sqlite3.SQLITE_BUSY
            advice = " by another process, which may be suspended" if is_busy else ""
            raise OSError(errno.EIO, f"{error}{advice}", str(self.file)) from None
        except sqlite3.DatabaseError as error:
            raise ShaketableError(f"{self.file}: is damaged ({error}). Nothing can be spent.") from None


def open_database() -> closing[Database]:
    """Open the ledger in the data folder, for use in a `with` statement."""
    return closing(Database(ledger_file()))


def _new_id() -> str:
    """Make a unique id that starts with the time, so that one transaction's rows share pages of the index."""
    return f"{time.time_ns() // 10**6:012x}{secrets.token_hex(10)}"


@dataclass(frozen=True)
class Hold:
    """Money set aside in a budget.

    It is either the worst-case cost of one call, or an earmark: what is left of a trial's cap, kept for that
    trial alone.
    """

    amount: int
    trial: str
    attempt: int
    is_earmark: bool = False
    base_url: str | None = None  # these three let a lost call be looked up
    api_key_env: str | None = None
    generation: str | None = None
    id: str = field(default_factory=_new_id)


@dataclass(frozen=True)
class Totals:
    """What a budget or a run has spent, and what it holds."""

    spent: int
    held: int
    lost: int  # the part of `held` that is for lost calls, which waiting won't free


class LedgerTransaction:
    """The queries and changes that can be made within one transaction on the ledger.

    Many holds go to SQLite in one statement, as JSON. After each statement, and each row of `executemany`,
    the ledger's thread has to wait for the interpreter's lock, which a large team's event loop keeps busy.
    """

    def __init__(self, sql: sqlite3.Connection, locks: Path) -> None:
        self.sql = sql
        self._locks = locks

    def limit(self, budget: str) -> int | None:
        """Return a budget's limit, or None if there is no such budget."""
        row = self.sql.execute("SELECT cap FROM budgets WHERE name = ?", [budget]).fetchone()
        return row["cap"] if row else None

    def set_limit(self, budget: str, cap: int) -> None:
        """Create a budget or change its limit. The former limit is remembered."""
        self.sql.execute(
            "INSERT INTO former_limits SELECT name, cap, ? FROM budgets WHERE name = ?", [time.time(), budget]
        )
        self.sql.execute(
            "INSERT INTO budgets VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET cap = ?2", [budget, cap]
        )

    def was_limit(self, budget: str, cap: int) -> bool:
        """Whether the budget had this limit before a later change."""
        found = self.sql.execute("SELECT 1 FROM former_limits WHERE budget = ? AND cap = ?", [budget, cap])
        return found.fetchone() is not None

    def open_run(self, budget: str, run: str, experiment: str, folder: str) -> int:
        """Add a run to a budget, or update its folder if it is there already, and return its key."""
        entry = self.sql.execute(
            "INSERT INTO runs (budget, id, experiment, folder) VALUES (?1, ?2, ?3, ?4)"
            " ON CONFLICT (budget, id) DO UPDATE SET folder = ?4 RETURNING key",
            [budget, run, experiment, folder],
        )
        return int(entry.fetchone()["key"])

    def totals(self, budget: str, run: str | None = None) -> Totals:
        """Return the totals of a whole budget, or of one run in it."""
        chosen = "budget = ?1 AND (?2 IS NULL OR runs.id = ?2)"
        (spent,) = self.sql.execute(f"SELECT sum(spent) FROM runs WHERE {chosen}", [budget, run]).fetchone()
        held, lost = self.sql.execute(
            "SELECT sum(amount), sum(amount) FILTER (WHERE owner IS NULL)"
            f" FROM holds JOIN runs ON run = key WHERE {chosen}",
            [budget, run],
        ).fetchone()
        return Totals(spent or 0, held or 0, lost or 0)

    def add_holds(self, holds: Sequence[Hold], run: int, owner: str) -> None:
        """Add holds. The caller has checked that they fit."""
        names = "id, amount, is_earmark, trial, attempt, generation, base_url, api_key_env"
        values = ", ".join(f"json_extract(value, '$.{name}')" for name in names.split(", "))
        self.sql.execute(
            f"INSERT INTO holds (run, owner, at, {names}) SELECT ?, ?, ?, {values} FROM json_each(?)",
            [run, owner, time.time(), json.dumps([vars(hold) for hold in holds])],
        )

    def adjust_earmark(self, earmark: str, by: int) -> None:
        self.sql.execute("UPDATE holds SET amount = amount + ? WHERE id = ?", [by, earmark])

    def set_generation_id(self, hold: str, generation: str) -> None:
        """Store the provider's id for a hold's call."""
        self.sql.execute("UPDATE holds SET generation = ? WHERE id = ?", [generation, hold])

    def release(self, hold: str) -> None:
        """Remove a hold without charging anything."""
        self.sql.execute("DELETE FROM holds WHERE id = ?", [hold])

    def mark_lost(self, hold: str) -> None:
        """Mark a hold as lost. Its money stays held until it is settled."""
        self.sql.execute("UPDATE holds SET owner = NULL WHERE id = ?", [hold])

    def settle(self, costs: Mapping[str, int], basis: Basis) -> None:
        """Replace each hold in `costs`, which is by id, with a charge of its cost.

        A hold that is gone is passed over, so two processes may reconcile at once.
        """
        given = {"costs": json.dumps(costs), "at": time.time(), "basis": basis}
        settled = "json_each(:costs) AS cost CROSS JOIN holds ON holds.id = cost.key"
        self.sql.execute(
            "INSERT INTO charges SELECT holds.id, run, cost.value, amount, :at, trial, attempt, :basis"
            f" FROM {settled}",
            given,
        )
        self.sql.execute(
            f"UPDATE runs SET spent = spent + (SELECT sum(cost.value) FROM {settled} WHERE run = runs.key)"
            f" WHERE runs.key IN (SELECT run FROM {settled})",
            given,
        )
        self.sql.execute("DELETE FROM holds WHERE id IN (SELECT key FROM json_each(:costs))", given)

    def lost(self, *, budget: str | None = None, run: str | None = None) -> list[Hold]:
        """Return the lost holds of a budget, or of a run in any budget, oldest first."""
        rows = self.sql.execute(
            "SELECT amount, trial, attempt, base_url, api_key_env, generation, holds.id AS id"
            " FROM holds JOIN runs ON run = key"
            " WHERE owner IS NULL AND (budget = ? OR runs.id = ?) ORDER BY at",
            [budget, run],
        )
        return [Hold(**row) for row in rows]

    def reconciled(self, run: str) -> list[Hold]:
        """Return a run's calls that were lost and then settled, each with its cost as its amount."""
        rows = self.sql.execute(
            "SELECT amount, trial, attempt, id FROM charges"
            " WHERE run IN (SELECT key FROM runs WHERE id = ?) AND basis != 'usage'",
            [run],
        )
        return [Hold(**row) for row in rows]

    def join_queue(self, owner: str, budget: str, since: float, amount: int) -> None:
        """Note that a process is waiting for `amount`, so that later requests leave room for it."""
        self.sql.execute(
            "INSERT INTO waiters VALUES (?1, ?2, ?3, ?4)"
            " ON CONFLICT (owner) DO UPDATE SET since = ?3, amount = ?4 WHERE since != ?3",
            [owner, budget, since, amount],
        )

    def leave_queue(self, owner: str) -> None:
        self.sql.execute("DELETE FROM waiters WHERE owner = ?", [owner])

    def others_waiting(self, owner: str, budget: str) -> list[tuple[float, int]]:
        """Return since when, and for how much, each other running process is waiting on a budget.

        A suspended process is left out, since it wouldn't take the money that was kept for it.
        """
        rows = self.sql.execute(
            "SELECT owner, since, amount FROM waiters WHERE budget = ? AND owner != ?", [budget, owner]
        )
        return [(since, amount) for other, since, amount in rows if self._is_running(other)]

    def _is_running(self, owner: str) -> bool:
        try:
            return abs(time.time() - (self._locks / owner).stat().st_mtime) < SILENT_WAITER_SEC
        except FileNotFoundError:
            return False

    def dead_owners(self) -> list[str]:
        """List the processes that have died with holds or a place in the queue."""
        owners = "SELECT owner FROM holds WHERE owner IS NOT NULL UNION SELECT owner FROM waiters"
        dead = []
        for (owner,) in self.sql.execute(owners).fetchall():
            with owner_has_died(self._locks / owner, exclusive=False) as has_died:
                dead += [owner] if has_died else []
        return dead

    def release_owner(self, owner: str) -> None:
        """Free an owner's earmarks, mark its other holds as lost, and take it out of the queue."""
        self.sql.execute("DELETE FROM holds WHERE owner = ? AND is_earmark", [owner])
        self.sql.execute("UPDATE holds SET owner = NULL WHERE owner = ?", [owner])
        self.leave_queue(owner)


@contextmanager
def open_transaction(database: Database) -> Iterator[LedgerTransaction]:
    """Take the ledger's write lock for one transaction, which is on disk when the block ends.

    It begins by clearing up after any processes that have died.
    """
    with database.translating_errors(), database.sql as sql:
        sql.execute("BEGIN IMMEDIATE")
        transaction = LedgerTransaction(sql, database.locks)
        for owner in transaction.dead_owners():
            transaction.release_owner(owner)
        yield transaction


@contextmanager
def open_reading(database: Database) -> Iterator[LedgerTransaction]:
    """Open a transaction that only reads, and so keeps no other process waiting."""
    with database.translating_errors(), database.sql as sql:
        sql.execute("BEGIN")
        yield LedgerTransaction(sql, database.locks)


@contextmanager
def open_ledger() -> Iterator[LedgerTransaction]:
    """Open the ledger in the data folder for a single transaction."""
    with open_database() as database, open_transaction(database) as transaction:
        yield transaction
