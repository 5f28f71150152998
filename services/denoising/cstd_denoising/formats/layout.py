"""Where a slice lies in its file, and in the patient."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

# In the patient's LPS axes: which way is down and right when a slice is shown, by its normal.
UPRIGHT = np.array([[(0, 0, -1), (0, 1, 0)], [(0, 0, -1), (1, 0, 0)], [(0, 1, 0), (1, 0, 0)]])


@dataclass(frozen=True, eq=False)
class FrameLayout:
    index: tuple[int | slice, ...]
    placement: NDArray[np.float64] | None = None
    """(3, 3): the first pixel's position, a step down and a step right, in LPS millimetres."""
    stack: Hashable = None
    """Shared by the frames of a series that differ in position alone."""
    echo: tuple[float, ...] = ()
    slope: float = 1.0
    intercept: float = 0.0

    @cached_property
    def turn(self) -> tuple[bool, int, int]:
        """To make it upright: whether to swap its axes, then the step along each."""
        if self.placement is None:
            return False, 1, 1
        steps = self.placement[1:] / np.linalg.norm(self.placement[1:], axis=1, keepdims=True)
        along = UPRIGHT[np.abs(np.cross(*steps)).argmax()] @ steps.T
        swapped = bool(np.abs(along[:, ::-1]).trace() > np.abs(along).trace())
        down, right = np.where((along[:, ::-1] if swapped else along).diagonal() < 0, -1, 1)
        return swapped, down, right
