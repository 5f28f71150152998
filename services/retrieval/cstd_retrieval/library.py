"""The reference library: keeps the store and the index in step, across threads and processes."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from cstd_retrieval.index import Index
from cstd_retrieval.store import Store
from cstd_shared import schemas
from cstd_shared.errors import Conflict, CstdError, NotFound, Unavailable

RENEWED_AT_ONCE = 64


class Library:
    def __init__(self, folder: Path) -> None:
        try:
            self._store = Store(folder)
        except (OSError, sqlite3.Error) as error:
            raise Unavailable(
                "bad_library", f"The library in {folder} won't open: {error}"
            ) from error
        self._lock = threading.Lock()
        self._indexed: int | None = None
        self._index = Index()
        self.listing(0, 0)  # Builds the index before the first search needs it.

    def add(self, addition: schemas.Addition) -> schemas.Added:
        with self._access("IMMEDIATE"):
            self._require(addition.embedder)
            if self._store.embedder() is None:
                self._store.switch_to(addition.embedder)
            ids, new = [], 0
            for reference in addition.references:
                id_, number = self._store.insert(reference, addition.embedder)
                ids.append(id_)
                if number is not None:
                    self._index.add([number], [reference.vector])
                    new += 1
        return schemas.Added(ids=ids, new=new)

    def search(self, search: schemas.Search) -> schemas.Found:
        with self._access():
            self._require(search.embedder)
            own = self._store.numbers_of_subject(search.not_subject) if search.not_subject else []
            hits = [
                [schemas.Hit(id=self._store.id_of(number), distance=d) for number, d in nearest]
                for nearest in self._index.nearest(search.vectors, search.count, own)
            ]
            ids = {hit.id for row in hits for hit in row} if search.with_pictures else set()
            return schemas.Found(hits=hits, pictures={i: self._store.picture(i) for i in ids})

    def listing(self, offset: int, limit: int) -> schemas.Listing:
        with self._access():
            return schemas.Listing(
                total=self._store.count(),
                embedder=self._store.embedder(),
                references=self._store.page(offset, limit),
            )

    def describe(self, id_: str) -> schemas.Reference:
        with self._access():
            self._existing(id_)
            return self._store.describe(id_)

    def picture(self, id_: str) -> schemas.Picture:
        with self._access():
            self._existing(id_)
            return self._store.picture(id_)

    def remove(self, id_: str) -> schemas.Removed:
        with self._access("IMMEDIATE"):
            return self._delete(self._existing(id_))

    def remove_subject(self, subject: str) -> schemas.Removed:
        with self._access("IMMEDIATE"):
            return self._delete(self._store.numbers_of_subject(subject))

    def renew(self, renewal: schemas.Renewal) -> schemas.Outstanding:
        """Keeps another embedder's vectors beside the old, and switches once it has them all."""
        with self._access("IMMEDIATE"):
            current = self._store.embedder() == renewal.embedder
            for id_, vector in {} if current else renewal.vectors.items():
                self._store.set_vector(id_, renewal.embedder, vector)
            lacking = self._store.lacking(renewal.embedder, RENEWED_AT_ONCE)
            if not lacking and not current:
                self._store.switch_to(renewal.embedder)
                self._indexed = None
            return schemas.Outstanding(pictures={i: self._store.picture(i) for i in lacking})

    @contextmanager
    def _access(self, kind: Literal["DEFERRED", "IMMEDIATE"] = "DEFERRED") -> Iterator[None]:
        """One caller at a time, since FAISS crashes when it is changed during a search."""
        with self._lock:
            try:
                with self._store.transaction(kind):
                    if self._indexed != (changes := self._store.outside_changes()):
                        self._index, self._indexed = Index(), changes
                        for numbers, vectors in self._store.vectors():
                            self._index.add(numbers, vectors)
                    yield
            except Exception as error:
                if not isinstance(error, CstdError):
                    self._indexed = None  # The store rolled back, and the index cannot.
                raise

    def _require(self, embedder: str) -> None:
        if (own := self._store.embedder()) not in (None, embedder):
            detail = (
                f"The library holds vectors of {own}, not {embedder}: run cstd library reembed."
            )
            raise Conflict("other_embedder", detail)

    def _existing(self, id_: str) -> list[int]:
        if numbers := self._store.numbers_of_id(id_):
            return numbers
        raise NotFound("reference_not_found", "The library has no reference with that id.")

    def _delete(self, numbers: list[int]) -> schemas.Removed:
        self._store.delete(numbers)
        self._index.remove(numbers)
        return schemas.Removed(removed=len(numbers))
