"""Where a slice lies in its file, and in the patient."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

SAME_PLACE = 0.01  # Millimetres.
# In the patient's LPS axes: which way is down and right when a slice is shown, by its normal.
UPRIGHT = np.array([[(0, 0, -1), (0, 1, 0)], [(0, 0, -1), (1, 0, 0)], [(0, 1, 0), (1, 0, 0)]])


class Moment(NamedTuple):
    """When a frame was acquired: what its header says, the most telling first, or else 0."""

    time_point: float = 0
    diffusion_volume: float = 0
    acquisition: float = 0
    date: float = 0
    time: float = 0
    trigger: float = 0
    instance: float = 0
    frame: float = 0

    @property
    def timing(self) -> tuple[float, ...]:
        return self[:-2]

    @property
    def numbering(self) -> tuple[float, ...]:
        return self[-2:]


@dataclass(frozen=True, eq=False)
class FrameLayout:
    index: tuple[int | slice, ...]
    placement: NDArray[np.float64] | None = None
    """(3, 3): the first pixel's position, a step down and a step right, in LPS millimetres."""
    stack: Hashable = None
    """Frames that differ in it are never in one volume. Where it is an index, it orders them."""
    echo: tuple[float, ...] = ()
    slope: float = 1.0
    intercept: float = 0.0
    moment: Moment = field(default_factory=Moment)
    thickness: float = 0.0
    """In millimetres, or 0 if it is not known."""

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
