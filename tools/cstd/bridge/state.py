"""The bridge's durable state: how far it has read Orthanc's changes, and what is still to do."""

import sqlite3
import time
from pathlib import Path

LONGEST_WAIT = 600
SCHEMA = """
CREATE TABLE IF NOT EXISTS cursor (one INTEGER PRIMARY KEY, last INTEGER NOT NULL);
INSERT OR IGNORE INTO cursor VALUES (1, 0);
CREATE TABLE IF NOT EXISTS pending (series TEXT PRIMARY KEY, failures INTEGER, due REAL);
"""


class State:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._db = sqlite3.connect(path)
        self._db.executescript(SCHEMA)

    def cursor(self) -> int:
        return int(self._db.execute("SELECT last FROM cursor").fetchone()[0])

    def advance(self, last: int, series: list[str]) -> None:
        """In one transaction, so that a crash between the two loses no series."""
        with self._db:
            self._db.executemany("REPLACE INTO pending VALUES (?, 0, 0)", [[id_] for id_ in series])
            self._db.execute("UPDATE cursor SET last = ?", [last])

    def due(self) -> list[str]:
        query = "SELECT series FROM pending WHERE due <= ? ORDER BY failures, rowid"
        return [series for (series,) in self._db.execute(query, [time.time()])]

    def finish(self, series: str) -> None:
        with self._db:
            self._db.execute("DELETE FROM pending WHERE series = ?", [series])

    def postpone(self, series: str) -> None:
        """Doubles the wait with each failure."""
        query = """UPDATE pending SET failures = failures + 1,
            due = ? + min(1 << min(failures, 20), ?) WHERE series = ?"""
        with self._db:
            self._db.execute(query, [time.time(), LONGEST_WAIT, series])
