"""The library's truth, in SQLite. Not thread-safe."""

import hashlib
import hmac
import os
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from cstd_shared.errors import Conflict
from cstd_shared.schemas import NewReference, Picture, Reference

FORMAT = 1
SCHEMA = (
    "CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    """CREATE TABLE slices (
        number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, subject TEXT NOT NULL,
        rows INTEGER NOT NULL, columns INTEGER NOT NULL,
        added TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ')), pixels BLOB NOT NULL)""",
    "CREATE INDEX slices_by_subject ON slices (subject)",
    """CREATE TABLE vectors (
        number INTEGER NOT NULL REFERENCES slices ON DELETE CASCADE, embedder TEXT NOT NULL,
        vector BLOB NOT NULL, PRIMARY KEY (number, embedder))""",
    f"PRAGMA user_version = {FORMAT}",
)
DESCRIPTION = "SELECT id, subject, rows, columns, added FROM slices"


class Store:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        self._db = sqlite3.connect(
            folder / "library.sqlite", 60, isolation_level=None, check_same_thread=False
        )
        self._db.row_factory = sqlite3.Row
        # With a rollback journal and secure_delete, removed pixels stay in no file.
        self._db.executescript("PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON")
        with self.transaction("IMMEDIATE"):
            self._open(folder / "subject.key")

    def _open(self, key_file: Path) -> None:
        found = self._db.execute("PRAGMA user_version").fetchone()[0]
        if found > FORMAT:
            raise Conflict("newer_library", f"The library has format {found}; upgrade cstd.")
        if not found:
            # Apart from the database, so that a copy of that alone cannot be tested for a patient.
            key_file.touch(0o600)
            with key_file.open("w") as file:
                file.write(secrets.token_hex(32))
                file.flush()
                os.fsync(file.fileno())
            for statement in SCHEMA:
                self._db.execute(statement)
        self._key = key_file.read_bytes().strip() if key_file.exists() else b""
        if not found:
            self._db.execute("INSERT INTO facts VALUES ('key', ?)", [self._hashed("")])
        elif self._fact("key") != self._hashed(""):
            raise Conflict("wrong_subject_key", f"{key_file} is missing, or another library's.")

    @contextmanager
    def transaction(self, kind: Literal["DEFERRED", "IMMEDIATE"]) -> Iterator[None]:
        with self._db:
            self._db.execute(f"BEGIN {kind}")
            yield

    def outside_changes(self) -> int:
        """A number that changes when another process writes."""
        return int(self._db.execute("PRAGMA data_version").fetchone()[0])

    def embedder(self) -> str | None:
        """Whose vectors are searched. An empty library has none."""
        filled = self._db.execute("SELECT 1 FROM slices LIMIT 1").fetchone()
        return self._fact("embedder") if filled else None

    def switch_to(self, embedder: str) -> None:
        self._db.execute("REPLACE INTO facts VALUES ('embedder', ?)", [embedder])
        self._db.execute("DELETE FROM vectors WHERE embedder != ?", [embedder])

    def insert(self, new: NewReference, embedder: str) -> tuple[str, int | None]:
        """The reference's id, and its number unless it was there already."""
        picture = new.picture
        id_ = hashlib.sha256(b"%d " % picture.rows + picture.content).hexdigest()[:16]
        cursor = self._db.execute(
            "INSERT OR IGNORE INTO slices (id, subject, rows, columns, pixels) VALUES (?,?,?,?,?)",
            [id_, self._hashed(new.subject), picture.rows, picture.columns, picture.content],
        )
        if not cursor.rowcount:
            return id_, None
        self.set_vector(id_, embedder, new.vector)
        return id_, cursor.lastrowid

    def set_vector(self, id_: str, embedder: str, vector: bytes) -> None:
        query = "REPLACE INTO vectors SELECT number, ?, ? FROM slices WHERE id = ?"
        self._db.execute(query, [embedder, vector, id_])

    def vectors(self) -> Iterator[tuple[list[int], list[bytes]]]:
        query = "SELECT number, vector FROM vectors WHERE embedder = ? ORDER BY number"
        cursor = self._db.execute(query, [self.embedder()])
        while rows := cursor.fetchmany(4096):
            yield [row["number"] for row in rows], [row["vector"] for row in rows]

    def lacking(self, embedder: str, most: int) -> list[str]:
        query = """SELECT id FROM slices WHERE NOT EXISTS
            (SELECT 1 FROM vectors WHERE vectors.number = slices.number AND embedder = ?) LIMIT ?"""
        return [row["id"] for row in self._db.execute(query, [embedder, most])]

    def numbers_of_subject(self, subject: str) -> list[int]:
        query = "SELECT number FROM slices WHERE subject = ?"
        return [row["number"] for row in self._db.execute(query, [self._hashed(subject)])]

    def numbers_of_id(self, id_: str) -> list[int]:
        return [row[0] for row in self._db.execute("SELECT number FROM slices WHERE id = ?", [id_])]

    def id_of(self, number: int) -> str:
        return str(
            self._db.execute("SELECT id FROM slices WHERE number = ?", [number]).fetchone()[0]
        )

    def delete(self, numbers: list[int]) -> None:
        self._db.executemany("DELETE FROM slices WHERE number = ?", [[n] for n in numbers])

    def count(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM slices").fetchone()[0])

    def page(self, offset: int, limit: int) -> list[Reference]:
        rows = self._db.execute(f"{DESCRIPTION} ORDER BY number LIMIT ? OFFSET ?", [limit, offset])
        return [Reference(**row) for row in rows]

    def describe(self, id_: str) -> Reference:
        return Reference(**self._db.execute(f"{DESCRIPTION} WHERE id = ?", [id_]).fetchone())

    def picture(self, id_: str) -> Picture:
        query = "SELECT rows, columns, pixels AS content FROM slices WHERE id = ?"
        return Picture(**self._db.execute(query, [id_]).fetchone())

    def _fact(self, name: str) -> str:
        return str(self._db.execute("SELECT value FROM facts WHERE name = ?", [name]).fetchone()[0])

    def _hashed(self, subject: str) -> str:
        return hmac.new(self._key, subject.encode(), "sha256").hexdigest()[:32]
