"""The FAISS index. It holds nothing that the store cannot rebuild, and is not thread-safe."""

import math
from collections.abc import Sequence

import faiss
import numpy as np
from numpy.typing import NDArray

from cstd_shared.schemas import DIMENSIONS

KEPT_DIMENSIONS = 384  # A byte each.
SCANNED = 40_000  # Codes that one search compares, in a library of any size.
SPARE_CANDIDATES = 32  # Beyond those wanted, for the exact re-ranking to choose from.


def matrix(vectors: Sequence[bytes]) -> NDArray[np.float32]:
    return np.frombuffer(b"".join(vectors), "<f4").reshape(-1, DIMENSIONS)


def train_codec(sample: Sequence[bytes], total: int) -> bytes:
    """An empty compressed index that suits `total` vectors like these."""
    components = faiss.PCAMatrix(DIMENSIONS, KEPT_DIMENSIONS)
    lists = faiss.index_factory(KEPT_DIMENSIONS, f"IVF{math.isqrt(total)},SQ8")
    codec = faiss.IndexPreTransform(components, lists)
    faiss.extract_index_ivf(codec).cp.min_points_per_centroid = 1
    codec.train(matrix(sample))
    # The whole 2048² basis is kept for a change of size, which never comes.
    components.PCAMat.clear()
    return bytes(faiss.serialize_index(codec))


class Index:
    """Exact, or with a codec compressed: principal components, in lists of similar vectors."""

    def __init__(self, codec: bytes | None = None) -> None:
        self.last = 0
        """The highest number that was added."""
        self._faiss: faiss.Index
        if codec is None:
            self._faiss, self._lists = faiss.IndexIDMap(faiss.IndexFlatL2(DIMENSIONS)), None
        else:
            self._faiss = faiss.deserialize_index(np.frombuffer(codec, np.uint8))
            self._lists = faiss.extract_index_ivf(self._faiss)

    def add(self, numbers: Sequence[int], vectors: Sequence[bytes]) -> None:
        self._faiss.add_with_ids(matrix(vectors), np.array(numbers, np.int64))
        self.last = numbers[-1]

    def encode(self, vectors: Sequence[bytes]) -> list[bytes]:
        return [code.tobytes() for code in self._faiss.sa_encode(matrix(vectors))]

    def add_encoded(self, numbers: Sequence[int], codes: Sequence[bytes]) -> None:
        assert self._lists is not None
        rows = np.frombuffer(b"".join(codes), np.uint8).reshape(len(codes), -1)
        self._lists.add_sa_codes(rows, np.array(numbers, np.int64))
        self._faiss.ntotal, self.last = self._lists.ntotal, numbers[-1]

    def remove(self, numbers: Sequence[int]) -> None:
        self._faiss.remove_ids(faiss.IDSelectorBatch(np.array(numbers, np.int64)))

    def candidates(
        self, vectors: Sequence[bytes], count: int, excluded: Sequence[int]
    ) -> list[list[int]]:
        """For each vector, numbers among which its `count` nearest are, or very likely are."""
        parameters = faiss.SearchParameters()
        if self._lists is not None:
            share = (SCANNED + len(excluded)) / max(self._lists.ntotal, 1)
            parameters = faiss.SearchParametersIVF()
            parameters.nprobe = math.ceil(self._lists.nlist * min(share, 1))
            count += SPARE_CANDIDATES
        unwanted = faiss.IDSelectorBatch(np.array(excluded, np.int64))
        wanted = faiss.IDSelectorNot(unwanted)
        if excluded:  # A selector takes FAISS off its fast path for batches.
            parameters.sel = wanted
        _, numbers = self._faiss.search(matrix(vectors), count, params=parameters)
        return [row[row >= 0].tolist() for row in numbers]
