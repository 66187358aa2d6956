"""The ledger's file, which any number of processes share."""

import errno
import fcntl
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from shaketable.core.errors import ShaketableError
from shaketable.support.home import home

LEDGER_VERSION = 1
_BUSY_SEC = 60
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


def ledger_file() -> Path:
    return home() / "budgets.sqlite"


class Database:
    def __init__(self, file: Path) -> None:
        self.file = file
        self.locks = file.with_suffix(".locks")
        self.locks.mkdir(parents=True, exist_ok=True)
        # SQLite's own wait doesn't cover the switch to a write-ahead log.
        with self._explaining(), open(self.locks / "opening", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._sql = sqlite3.connect(file, _BUSY_SEC, isolation_level=None, check_same_thread=False)
            self._sql.row_factory = sqlite3.Row
            (version,) = self._sql.execute("PRAGMA user_version").fetchone()
            if version > LEDGER_VERSION:
                raise ShaketableError(f"{file}: has ledger version {version}. Upgrade Shaketable to open it.")
            self._sql.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")
            if not version:
                self._sql.executescript(_SCHEMA)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """On the disk by the time that it ends."""
        with self._explaining(), self._sql:
            self._sql.execute("BEGIN IMMEDIATE")
            yield self._sql

    def close(self) -> None:
        self._sql.close()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise OSError(errno.EIO, str(error), str(self.file)) from None
        except sqlite3.DatabaseError as error:
            raise ShaketableError(f"{self.file}: is damaged ({error}). Nothing can be spent.") from None


def open_database() -> closing[Database]:
    return closing(Database(ledger_file()))
