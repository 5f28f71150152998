"""Exact nearest neighbours in memory, for the tools that share a process with torch.

The retrieval service does the same with FAISS, whose OpenMP runtime clashes with torch's.
"""

import numpy as np
from numpy.typing import NDArray

from cstd_denoising.imaging.intensity import Pixels


def ranked(
    queries: Pixels, keys: Pixels, allowed: NDArray[np.bool_] | bool = True
) -> NDArray[np.intp]:
    """(queries, keys): for unit vectors, the keys' indices, nearest first and barred ones last."""
    return np.argsort(np.where(allowed, -queries @ keys.T, np.inf))
