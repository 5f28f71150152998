"""The compressed index as it is stored, so that a start need not read every vector."""

import sqlite3
from collections.abc import Sequence
from typing import NamedTuple

SCHEMA = (
    """CREATE TABLE codecs (
        generation INTEGER PRIMARY KEY AUTOINCREMENT, trained_at INTEGER NOT NULL,
        content BLOB NOT NULL)""",
    """CREATE TABLE codes (
        generation INTEGER NOT NULL REFERENCES codecs ON DELETE CASCADE,
        number INTEGER NOT NULL REFERENCES slices ON DELETE CASCADE,
        code BLOB NOT NULL, PRIMARY KEY (generation, number)) WITHOUT ROWID""",
    "CREATE INDEX codes_by_number ON codes (number)",
)
Rows = tuple[list[int], list[bytes]]


class Codec(NamedTuple):
    generation: int
    trained_at: int
    """The size that the library had."""
    last: int
    """Every reference up to this number has a code."""


class Codes:
    """For use inside the store's transactions."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def codecs(self) -> list[Codec]:
        """Oldest first. There are two while a library that has grown is encoded anew."""
        query = """SELECT generation, trained_at, coalesce(
            (SELECT max(number) FROM codes WHERE codes.generation = codecs.generation), 0)
            FROM codecs ORDER BY generation"""
        return [Codec(*row) for row in self._db.execute(query)]

    def content(self, generation: int) -> bytes:
        query = "SELECT content FROM codecs WHERE generation = ?"
        return bytes(self._db.execute(query, [generation]).fetchone()[0])

    def begin(self, content: bytes, trained_at: int) -> None:
        self._db.execute("INSERT INTO codecs VALUES (NULL, ?, ?)", [trained_at, content])

    def add(self, generation: int, numbers: Sequence[int], codes: Sequence[bytes]) -> None:
        """What was removed while it was encoded is left out."""
        self._db.executemany(
            """INSERT OR IGNORE INTO codes SELECT generation, number, ? FROM codecs, slices
            WHERE generation = ? AND number = ?""",
            [(code, generation, number) for number, code in zip(numbers, codes, strict=True)],
        )

    def after(self, generation: int, number: int, most: int) -> Rows:
        query = (
            "SELECT number, code FROM codes WHERE generation = ? AND number > ? ORDER BY 1 LIMIT ?"
        )
        return columns(self._db.execute(query, [generation, number, most]))

    def shrink(self, generation: int, by: int) -> None:
        """Drops its last codes, and with none left the codec."""
        query = """DELETE FROM codes WHERE generation = ?1 AND number IN
            (SELECT number FROM codes WHERE generation = ?1 ORDER BY number DESC LIMIT ?2)"""
        if not self._db.execute(query, [generation, by]).rowcount:
            self._db.execute("DELETE FROM codecs WHERE generation = ?", [generation])

    def clear(self) -> None:
        self._db.execute("DELETE FROM codecs")


def columns(cursor: sqlite3.Cursor) -> Rows:
    rows = cursor.fetchall()
    return [row[0] for row in rows], [row[1] for row in rows]
