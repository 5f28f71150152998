"""The FAISS index. It holds nothing that the store cannot rebuild, and is not thread-safe."""

from collections.abc import Sequence

import faiss
import numpy as np
from numpy.typing import NDArray

from cstd_shared.schemas import DIMENSIONS


class Index:
    def __init__(self) -> None:
        self._faiss = faiss.IndexIDMap(faiss.IndexFlatL2(DIMENSIONS))

    def add(self, numbers: Sequence[int], vectors: Sequence[bytes]) -> None:
        self._faiss.add_with_ids(_matrix(vectors), np.array(numbers, np.int64))

    def remove(self, numbers: Sequence[int]) -> None:
        self._faiss.remove_ids(faiss.IDSelectorBatch(np.array(numbers, np.int64)))

    def nearest(
        self, vectors: Sequence[bytes], count: int, excluded: Sequence[int]
    ) -> list[list[tuple[int, float]]]:
        """For each vector, up to `count` numbers with their L2 distances, nearest first."""
        unwanted = faiss.IDSelectorBatch(np.array(excluded, np.int64))
        wanted = faiss.IDSelectorNot(unwanted)
        parameters = faiss.SearchParameters()
        if excluded:  # A selector takes FAISS off its fast path for batches.
            parameters.sel = wanted
        squares, numbers = self._faiss.search(_matrix(vectors), count, params=parameters)
        return [
            [(int(n), float(d)) for n, d in zip(row, distances, strict=True) if n >= 0]
            for row, distances in zip(numbers, np.sqrt(squares.clip(min=0)), strict=True)
        ]


def _matrix(vectors: Sequence[bytes]) -> NDArray[np.float32]:
    return np.frombuffer(b"".join(vectors), "<f4").reshape(-1, DIMENSIONS)
