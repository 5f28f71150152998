"""Keeps the index in step with the store, and compresses it once the library is large.

The index only follows what is committed, by number, so a rollback, a crash and another process
need no special care. Long work goes in short transactions, between which searches run.
"""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from cstd_retrieval.codes import Codec
from cstd_retrieval.index import Index, train_codec
from cstd_retrieval.store import Store
from cstd_shared.logs import log, log_fault

RETRAIN_AT_GROWTH = 4
MOST_SAMPLES = 24_000
VECTORS_AT_ONCE, CODES_AT_ONCE = 512, 4096


class Upkeep:
    def __init__(self, store: Store, exact_up_to: int) -> None:
        self._store, self._exact_up_to = store, exact_up_to
        self._index, self._generation = Index(), 0
        self._embedder: str | None = None
        self._loading, self._compressing = threading.Lock(), threading.Lock()
        self._wanted = threading.Event()
        self._load()
        self._wanted.set()
        threading.Thread(target=self._tend, daemon=True).start()

    @contextmanager
    def index(self) -> Iterator[Index]:
        """A transaction, with an index that has every reference, and maybe some that are gone."""
        while True:
            with self._store.transaction("DEFERRED"):
                if self._embedder == self._store.embedder():
                    last = self._index.last
                    self._catch_up(self._index)
                    if self._index.last != last:  # It may be another process that added them.
                        self.grew()
                    yield self._index
                    return
            self._load()

    def grew(self) -> None:
        self._wanted.set()

    def _settle(self) -> None:
        self._compress()
        with self._store.transaction("DEFERRED"):
            codecs = self._store.codes.codecs()
        if self._generation != (codecs[-1].generation if codecs else 0):
            self._load()
        for old in codecs[:-1]:
            for _ in range(old.last // CODES_AT_ONCE + 2):
                with self._store.transaction("IMMEDIATE"):
                    self._store.codes.shrink(old.generation, CODES_AT_ONCE)
        with self.index():  # Or the next search would have all the catching up to do.
            pass

    def _tend(self) -> None:
        while self._wanted.wait():
            self._wanted.clear()
            try:
                self._settle()
            except Exception as error:  # Searches go on with the index that they have.
                log_fault(error)

    def _load(self) -> None:
        store = self._store
        with store.transaction("DEFERRED"):
            unwieldy = not store.codes.codecs() and store.count() > 2 * self._exact_up_to
        if unwieldy:
            self._compress()
        with self._loading:
            with store.transaction("DEFERRED"):
                embedder, codecs = store.embedder(), store.codes.codecs()
                fullest = max(codecs, key=lambda c: (c.last, c.generation), default=Codec(0, 0, 0))
                index = Index(store.codes.content(fullest.generation) if codecs else None)
            while True:
                with store.transaction("DEFERRED"):
                    numbers, codes = store.codes.after(
                        fullest.generation, index.last, CODES_AT_ONCE
                    )
                    if not numbers:
                        self._catch_up(index)
                        self._index, self._embedder = index, embedder
                        self._generation = fullest.generation
                        return
                index.add_encoded(numbers, codes)

    def _catch_up(self, index: Index) -> None:
        while (rows := self._store.vectors_after(index.last, VECTORS_AT_ONCE))[0]:
            index.add(*rows)

    def _compress(self) -> None:
        store = self._store
        with self._compressing:
            self._train_if_due()
            with store.transaction("DEFERRED"):
                if not (codecs := store.codes.codecs()):
                    return
                generation, _, last = codecs[-1]
                encoder = Index(store.codes.content(generation))
            while True:
                with store.transaction("DEFERRED"):
                    numbers, vectors = store.vectors_after(last, VECTORS_AT_ONCE)
                if not numbers:
                    return
                codes, last = encoder.encode(vectors), numbers[-1]
                with store.transaction("IMMEDIATE"):
                    store.codes.add(generation, numbers, codes)

    def _train_if_due(self) -> None:
        store = self._store
        with store.transaction("DEFERRED"):
            embedder, codecs, highest = (
                store.embedder(),
                store.codes.codecs(),
                store.highest_number(),
            )
            due_past = RETRAIN_AT_GROWTH * codecs[-1].trained_at if codecs else self._exact_up_to
            if highest <= due_past or (total := store.count()) <= due_past:  # To count is slow.
                return
        log.info("Compressing the index of %d references", total)
        drawn = random.Random(0).sample(
            range(1, highest + 1), min(total, MOST_SAMPLES) * highest // total
        )
        sample: list[bytes] = []
        for first in range(0, len(drawn), VECTORS_AT_ONCE):
            with store.transaction("DEFERRED"):
                sample += store.vectors_of(drawn[first : first + VECTORS_AT_ONCE]).values()
        content = train_codec(sample, total)
        with store.transaction("IMMEDIATE"):
            now = [codec.generation for codec in store.codes.codecs()]
            if (store.embedder(), now) == (embedder, [codec.generation for codec in codecs]):
                store.codes.begin(content, total)
