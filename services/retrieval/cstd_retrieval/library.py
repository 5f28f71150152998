"""The reference library, for any number of threads and processes."""

from pathlib import Path

import numpy as np

from cstd_retrieval import listings
from cstd_retrieval.index import Index, matrix
from cstd_retrieval.store import Store
from cstd_retrieval.upkeep import Upkeep
from cstd_shared import schemas
from cstd_shared.library_codes import LibraryCode

RENEWED_AT_ONCE = 64
COMPARED_AT_ONCE = 2048  # Vectors of 8 KiB.


class Library:
    def __init__(self, folder: Path, exact_up_to: int) -> None:
        self._store = Store(folder)
        self._upkeep = Upkeep(self._store, exact_up_to)

    def add(self, addition: schemas.Addition) -> schemas.Added:
        with self._store.transaction("IMMEDIATE"):
            self._require(addition.embedder)
            if self._store.embedder() is None:
                self._store.switch_to(addition.embedder)
            inserted = [self._store.insert(new, addition.embedder) for new in addition.references]
        self._upkeep.grew()
        return schemas.Added(ids=[id_ for id_, _ in inserted], new=sum(new for _, new in inserted))

    def search(self, search: schemas.Search) -> schemas.Found:
        with self._upkeep.index() as index:
            self._require(search.embedder)
            own = self._numbers_of(search.not_subject) if search.not_subject else []
            if search.subject is None:
                hits = self._nearest(index, search, own)
            else:
                hits = self._nearest(self._index_of(search.subject, search), search, own)
            ids = {hit.id for row in hits for hit in row} if search.with_pictures else set()
            return schemas.Found(
                hits=hits,
                pictures={id_: self._store.picture(id_) for id_ in ids},
                library_is_empty=self._store.is_empty(),
            )

    def is_empty(self) -> bool:
        with self._store.transaction("DEFERRED"):
            return self._store.is_empty()

    def listing(self, query: schemas.ReferenceQuery) -> schemas.Listing:
        with self._store.transaction("DEFERRED"):
            return listings.references(self._store, query)

    def subjects(self, query: schemas.SubjectQuery) -> schemas.Subjects:
        with self._store.transaction("DEFERRED"):
            return listings.subjects(self._store, query)

    def describe(self, id_: str) -> schemas.Reference:
        with self._store.transaction("DEFERRED"):
            self._existing(id_)
            return self._store.describe(id_)

    def picture(self, id_: str) -> schemas.Picture:
        with self._store.transaction("DEFERRED"):
            self._existing(id_)
            return self._store.picture(id_)

    def remove(self, id_: str) -> schemas.Removed:
        with self._store.transaction("IMMEDIATE"):
            self._store.delete(numbers := self._existing(id_))
        return self._forget(numbers)

    def remove_subject(self, name_or_label: str) -> schemas.Removed:
        with self._store.transaction("IMMEDIATE"):
            subject = listings.subject_meant(self._store, name_or_label)
            self._store.delete(numbers := self._store.numbers_of_subject(subject))
        return self._forget(numbers)

    def renew(self, renewal: schemas.Renewal) -> schemas.Outstanding:
        """Keeps another embedder's vectors beside the old, and switches once it has them all."""
        with self._store.transaction("IMMEDIATE"):
            current = self._store.embedder() == renewal.embedder
            for id_, vector in {} if current else renewal.vectors.items():
                self._store.set_vector(id_, renewal.embedder, vector)
            lacking = self._store.lacking(renewal.embedder, RENEWED_AT_ONCE)
            if not lacking and not current:
                self._store.switch_to(renewal.embedder)
                self._upkeep.grew()
            return schemas.Outstanding(pictures={i: self._store.picture(i) for i in lacking})

    def _numbers_of(self, subject: str) -> list[int]:
        return self._store.numbers_of_subject(self._store.hashed(subject))

    def _index_of(self, subject: str, search: schemas.Search) -> Index:
        """An exact index, since the compressed one scans only lists that may hold none of theirs.

        Of a very large subject it keeps those that can still be among the nearest.
        """
        index, numbers = Index(), self._numbers_of(subject)
        kept: set[int] = set()
        for first in range(0, len(numbers), COMPARED_AT_ONCE):
            if kept:
                near = index.candidates(search.vectors, search.count, [])
                index.remove(list(kept.difference(*near)))
                kept = set().union(*near)
            vectors = self._store.vectors_of(numbers[first : first + COMPARED_AT_ONCE])
            index.add(list(vectors), list(vectors.values()))
            kept |= vectors.keys()
        return index

    def _nearest(
        self, index: Index, search: schemas.Search, excluded: list[int]
    ) -> list[list[schemas.Hit]]:
        """The index proposes, and the stored vectors decide."""
        while True:
            proposed = index.candidates(search.vectors, search.count, excluded)
            numbers = {number for row in proposed for number in row}
            stored = self._store.vectors_of(numbers)
            if len(stored) == len(numbers):
                break
            index.remove(list(numbers - stored.keys()))  # Another process has removed them.
        hits = []
        for query, row in zip(matrix(search.vectors), proposed, strict=True):
            distances = np.linalg.norm(matrix([stored[number] for number in row]) - query, axis=1)
            nearest = sorted(zip(distances.tolist(), row, strict=True))[: search.count]
            hits.append([schemas.Hit(id=self._store.id_of(n), distance=d) for d, n in nearest])
        return hits

    def _forget(self, numbers: list[int]) -> schemas.Removed:
        with self._upkeep.index() as index:
            index.remove(numbers)
        return schemas.Removed(removed=len(numbers))

    def _require(self, embedder: str) -> None:
        if (own := self._store.embedder()) not in (None, embedder):
            detail = (
                f"The library holds vectors of {own}, not {embedder}: run cstd library reembed."
            )
            raise LibraryCode.OTHER_EMBEDDER.error(detail)

    def _existing(self, id_: str) -> list[int]:
        if numbers := self._store.numbers_of_id(id_):
            return numbers
        raise LibraryCode.REFERENCE_NOT_FOUND.error()
