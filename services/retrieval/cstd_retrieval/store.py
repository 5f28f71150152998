"""The library's truth, in SQLite. Every call belongs inside a transaction."""

import hmac
import json
import os
import secrets
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from platformdirs import user_data_path

from cstd_retrieval import codes
from cstd_shared.errors import Conflict, Unavailable
from cstd_shared.schemas import NewReference, Picture, Reference

DEFAULT_FOLDER = user_data_path("cstd")
DATABASE, KEY = "library.sqlite", "subject.key"
FORMAT = 2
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
    *codes.SCHEMA,
    f"PRAGMA user_version = {FORMAT}",
)
DESCRIPTION = "SELECT number, id, subject, rows, columns, added FROM slices"
VECTORS = """SELECT number, vector FROM vectors
    WHERE embedder = (SELECT value FROM facts WHERE name = 'embedder')"""


class Tally(NamedTuple):
    first: int
    """The number of the subject's oldest reference."""
    subject: str
    references: int


def _of(subject: str | None) -> str:
    return "subject = :subject" if subject else "TRUE"


@contextmanager
def opening(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise Unavailable("bad_library", f"The library in {folder} won't open: {error}") from error


def key_in(folder: Path) -> bytes:
    """Empty if there is none."""
    return (folder / KEY).read_bytes().strip() if (folder / KEY).exists() else b""


def _write_new_key(folder: Path) -> None:
    """Apart from the database, so that a copy of that alone cannot be tested for a patient."""
    (folder / KEY).touch(0o600)
    with (folder / KEY).open("w") as file:
        file.write(secrets.token_hex(32))
        file.flush()
        os.fsync(file.fileno())


class Store:
    def __init__(self, folder: Path) -> None:
        self._lock = threading.Lock()
        with opening(folder):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            self._db = sqlite3.connect(
                folder / DATABASE, 60, isolation_level=None, check_same_thread=False
            )
            self._db.row_factory = sqlite3.Row
            # With a rollback journal and secure_delete, removed pixels stay in no file.
            self._db.executescript("PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON")
            with self.transaction("IMMEDIATE"):
                self._open(folder)
        self.codes = codes.Codes(self._db)

    def close(self) -> None:
        self._db.close()

    def _open(self, folder: Path) -> None:
        found = self._db.execute("PRAGMA user_version").fetchone()[0]
        if found not in (0, FORMAT):
            detail = f"The library has format {found}, and this cstd reads format {FORMAT}."
            raise Conflict("newer_library", detail)
        # A key without a database may be the only one to a database that has been moved away.
        if not found and not key_in(folder):
            _write_new_key(folder)
        self._key = key_in(folder)
        if not found:
            for statement in SCHEMA:
                self._db.execute(statement)
            self._db.execute("INSERT INTO facts VALUES ('key', ?)", [self.hashed("")])
        elif self._fact("key") != self.hashed(""):
            raise Conflict("wrong_subject_key", f"{folder / KEY} is missing, or another library's.")

    @contextmanager
    def transaction(self, kind: Literal["DEFERRED", "IMMEDIATE"]) -> Iterator[None]:
        """One at a time, which also guards FAISS: it crashes when changed during a search."""
        with self._lock, self._db:
            self._db.execute(f"BEGIN {kind}")
            yield

    def is_empty(self) -> bool:
        return self._db.execute("SELECT 1 FROM slices LIMIT 1").fetchone() is None

    def embedder(self) -> str | None:
        """Whose vectors are searched. An empty library has none."""
        return None if self.is_empty() else self._fact("embedder")

    def switch_to(self, embedder: str) -> None:
        self._db.execute("REPLACE INTO facts VALUES ('embedder', ?)", [embedder])
        self._db.execute("DELETE FROM vectors WHERE embedder != ?", [embedder])
        self.codes.clear()

    def insert(self, new: NewReference, embedder: str) -> tuple[str, bool]:
        """The reference's id, and whether it is new."""
        picture, id_ = new.picture, new.picture.id
        cursor = self._db.execute(
            "INSERT OR IGNORE INTO slices (id, subject, rows, columns, pixels) VALUES (?,?,?,?,?)",
            [id_, self.hashed(new.subject), picture.rows, picture.columns, picture.content],
        )
        if cursor.rowcount:
            self.set_vector(id_, embedder, new.vector)
        return id_, bool(cursor.rowcount)

    def set_vector(self, id_: str, embedder: str, vector: bytes) -> None:
        query = "REPLACE INTO vectors SELECT number, ?, ? FROM slices WHERE id = ?"
        self._db.execute(query, [embedder, vector, id_])

    def vectors_after(self, number: int, most: int) -> codes.Rows:
        query = f"{VECTORS} AND number > ? ORDER BY number LIMIT ?"
        return codes.columns(self._db.execute(query, [number, most]))

    def vectors_of(self, numbers: Iterable[int]) -> dict[int, bytes]:
        query = f"{VECTORS} AND number IN (SELECT value FROM json_each(?))"
        return dict(self._db.execute(query, [json.dumps([*numbers])]))

    def highest_number(self) -> int:
        return int(self._db.execute("SELECT coalesce(max(number), 0) FROM slices").fetchone()[0])

    def lacking(self, embedder: str, most: int) -> list[str]:
        query = """SELECT id FROM slices WHERE NOT EXISTS
            (SELECT 1 FROM vectors WHERE vectors.number = slices.number AND embedder = ?) LIMIT ?"""
        return [row["id"] for row in self._db.execute(query, [embedder, most])]

    def numbers_of_subject(self, hashed: str) -> list[int]:
        query = "SELECT number FROM slices WHERE subject = ?"
        return [row["number"] for row in self._db.execute(query, [hashed])]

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

    def counts(self, subject: str | None, up_to: int) -> tuple[int, int]:
        """Of the references of the subject with this hash, or of all: all, and up to a number."""
        query = f"SELECT count(*), total(number <= :up_to) FROM slices WHERE {_of(subject)}"
        total, before = self._db.execute(query, {"subject": subject, "up_to": up_to}).fetchone()
        return total, int(before)

    def page(
        self, subject: str | None, after: int, offset: int, limit: int
    ) -> dict[int, Reference]:
        query = f"""{DESCRIPTION} WHERE {_of(subject)} AND number > :after
            ORDER BY number LIMIT :limit OFFSET :offset"""
        values = {"subject": subject, "after": after, "offset": offset, "limit": limit}
        return {row["number"]: Reference(**row) for row in self._db.execute(query, values)}

    def tallies(self, beginning: str = "") -> list[Tally]:
        """Of the subjects whose hash begins so, oldest first. It reads only an index."""
        query = """SELECT min(number), subject, count(*) FROM slices
            WHERE subject BETWEEN ?1 AND ?1 || 'g' GROUP BY subject ORDER BY 1"""
        return [Tally(*row) for row in self._db.execute(query, [beginning])]

    def added(self, number: int) -> str:
        query = "SELECT added FROM slices WHERE number = ?"
        return str(self._db.execute(query, [number]).fetchone()[0])

    def describe(self, id_: str) -> Reference:
        return Reference(**self._db.execute(f"{DESCRIPTION} WHERE id = ?", [id_]).fetchone())

    def picture(self, id_: str) -> Picture:
        query = "SELECT rows, columns, pixels AS content FROM slices WHERE id = ?"
        return Picture(**self._db.execute(query, [id_]).fetchone())

    def _fact(self, name: str) -> str:
        return str(self._db.execute("SELECT value FROM facts WHERE name = ?", [name]).fetchone()[0])

    def hashed(self, subject: str) -> str:
        return hmac.new(self._key, subject.encode(), "sha256").hexdigest()[:32]
