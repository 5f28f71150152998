"""The batches that lessons learn from.

To simulate a batch takes Python as long as a GPU takes to learn from it, whatever its size. So for
a GPU several are simulated as one.
"""

from collections import defaultdict
from typing import Any

from torch import Tensor

from cstd.simulation.sampler import Sampler
from cstd.training.examples import CROP, Example, Examples
from cstd.training.recipes import Lesson

# The estimator weighs a whole slice at once, so it must meet slices of all sizes.
ESTIMATOR_SIDES = (32, 48, 64, 64, 96, 128, 160, 192, 256)


class Stock:
    def __init__(self, examples: Examples, size: int, at_once: int = 1) -> None:
        self._examples, self._size, self._at_once = examples, size, at_once
        self._left: dict[tuple[Lesson, int], list[Example]] = defaultdict(list)

    def take(self, lesson: Lesson, seed: int) -> Example:
        side = ESTIMATOR_SIDES[seed % len(ESTIMATOR_SIDES)] if lesson == "estimator" else CROP
        if left := self._left[lesson, side]:
            return left.pop()
        size = max(self._size * CROP // side, 1)
        sampler = Sampler(size * self._at_once, seed, self._examples.device)
        if lesson == "estimator":
            drawn = self._examples.draw("alone", sampler, side, coarse=0.4 if side < CROP else 0.1)
        else:
            drawn = self._examples.draw(lesson, sampler)
        first, *rest = (_part(drawn, slice(n, n + size)) for n in range(0, sampler.size, size))
        left += rest
        return first  # type: ignore[no-any-return]


def _part(whole: Any, rows: slice) -> Any:
    """Of a tensor, or of each tensor in a named tuple."""
    if isinstance(whole, Tensor):
        return whole[rows]
    return whole and type(whole)(*(_part(field, rows) for field in whole))
