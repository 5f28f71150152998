"""What the bridge has made and forwarded, so that it does neither twice."""

import sqlite3
from typing import NamedTuple


class Result(NamedTuple):
    source: str
    source_digest: str
    uid_digest: str
    id_: str
    parent: str
    """The series that it is in."""
    forwarded: bool


class Choice(NamedTuple):
    """The series that helped. They are part of the recipe, and so of the results' UIDs."""

    guide: str | None
    prior: str | None


class Ledger:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def results(self, series: str) -> dict[str, Result]:
        """The one result of each of the series' instances that has any."""
        query = """SELECT source, source_digest, uid_digest, id, parent, forwarded
            FROM results WHERE series = ?"""
        return {row[0]: Result(*row) for row in self._db.execute(query, [series])}

    def is_result(self, instance: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM results WHERE id = ?", [instance]).fetchone())

    def choice(self, series: str) -> Choice | None:
        query = "SELECT guide, prior FROM choices WHERE series = ?"
        row = self._db.execute(query, [series]).fetchone()
        return Choice(*row) if row else None

    def record(self, series: str, choice: Choice, result: Result) -> None:
        with self._db:
            self._db.execute("REPLACE INTO choices VALUES (?, ?, ?)", [series, *choice])
            self._db.execute("REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?, ?)", [series, *result])

    def note_forwarded(self, results: list[str]) -> None:
        with self._db:
            query = "UPDATE results SET forwarded = 1 WHERE id = ?"
            self._db.executemany(query, [[id_] for id_ in results])
