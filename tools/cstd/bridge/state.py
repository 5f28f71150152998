"""The SQLite file with all that the bridge must remember. It holds hashes, and no identifier."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from cstd_shared.errors import Conflict, Unavailable

# Each script makes the next format. Format 1 wrote no user_version, so its script can run again.
FORMATS = (
    """
    CREATE TABLE IF NOT EXISTS cursor (one INTEGER PRIMARY KEY, last INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS pending (series TEXT PRIMARY KEY, failures INTEGER, due REAL)
    """,
    """
    CREATE TABLE marks (number INTEGER PRIMARY KEY, kind TEXT, id TEXT, time TEXT);
    INSERT INTO marks (number) SELECT last FROM cursor WHERE last > 0;
    CREATE TABLE queue (
        series TEXT PRIMARY KEY, since REAL NOT NULL, due REAL DEFAULT 0,
        failures INTEGER DEFAULT 0, peer TEXT, reason TEXT,
        denoised INTEGER DEFAULT 0, refused TEXT
    );
    INSERT INTO queue (series, since, due, failures)
        SELECT series, strftime('%s'), due, failures FROM pending ORDER BY rowid;
    DROP TABLE cursor;
    DROP TABLE pending;
    CREATE TABLE results (
        series TEXT, source TEXT, source_digest TEXT, uid_digest TEXT, id TEXT, parent TEXT,
        forwarded INTEGER, PRIMARY KEY (series, source)
    ) WITHOUT ROWID;
    CREATE INDEX results_by_id ON results (id);
    CREATE TABLE choices (series TEXT PRIMARY KEY, guide TEXT, prior TEXT) WITHOUT ROWID;
    CREATE TABLE outage (one INTEGER PRIMARY KEY, since REAL, reason TEXT)
    """,
)


@contextmanager
def opened(path: Path) -> Iterator[sqlite3.Connection]:
    """Brings an earlier format up to date, in one transaction."""
    try:
        with closing(sqlite3.connect(path, timeout=30)) as db:
            if _format(db) != len(FORMATS):
                _upgrade(db, path)
            yield db
    except sqlite3.Error as error:
        detail = f"The bridge's state {path} cannot be used: {error}."
        raise Unavailable("bad_state", detail) from error


@contextmanager
def claimed(path: Path) -> Iterator[None]:
    """Two bridges on one state would do everything twice. The lock dies with its process."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with opened(path), closing(_lock(path, seconds=2)) as lock:
        if not lock.in_transaction:
            detail = f"Another bridge is using {path}. Give each its own --state."
            raise Conflict("state_in_use", detail)
        yield


def is_claimed(path: Path) -> bool:
    with closing(_lock(path, seconds=0)) as lock:
        return not lock.in_transaction


def _lock(path: Path, seconds: float) -> sqlite3.Connection:
    """It is in a transaction if it got the lock. SQLite's locks work on every system."""
    lock = sqlite3.connect(f"{path}.lock", timeout=seconds)
    try:
        lock.execute("BEGIN EXCLUSIVE")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
    return lock


def _format(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _upgrade(db: sqlite3.Connection, path: Path) -> None:
    with db:
        db.execute("BEGIN IMMEDIATE")
        if (found := _format(db)) > len(FORMATS):
            raise Conflict("bad_state", f"{path} was written by a later version of cstd.")
        for script in FORMATS[found:]:
            for statement in script.split(";"):
                db.execute(statement)
        db.execute(f"PRAGMA user_version = {len(FORMATS)}")
