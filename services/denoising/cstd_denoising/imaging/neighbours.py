"""Which slices of a stack help the one between them, and by how much."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

STEPS = (-1, 1, -2, 2, -3, 3)
FARTHEST_ADJACENT = 5.5  # Millimetres. Beyond it a slice tells nothing about the next.
FARTHEST_BEYOND = 3.65  # Millimetres. Only thin slices learn from those past the adjacent ones.


def closeness(distances: ArrayLike) -> NDArray[np.float32]:
    """For the slices at STEPS, along the last axis: 1 mm over their distance, and at most 1.

    It is 0 for a slice that is too far away to help. A missing one is at infinity.
    """
    millimetres = np.asarray(distances, np.float32)
    reach = np.where(np.abs(STEPS) == 1, FARTHEST_ADJACENT, FARTHEST_BEYOND)
    return np.asarray((millimetres <= reach) / millimetres.clip(min=1), np.float32)
