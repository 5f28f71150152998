"""A reference library in memory, so that experiments can also choose badly from it."""

from collections.abc import Iterable

import numpy as np

from cstd.evaluation.cases import Case
from cstd.training import nearest
from cstd.training.prepare import CleanStack, Embed
from cstd_denoising.formats.codes import FileCode
from cstd_denoising.imaging.intensity import Pixels, normalised
from cstd_denoising.imaging.masks import is_empty


class MemoryLibrary:
    def __init__(self, stacks: Iterable[CleanStack], embed: Embed) -> None:
        slices = [(s.subject, normalised(image)) for s in stacks for image in s.pixels]
        slices = [(subject, image) for subject, image in slices if not is_empty(image)]
        if not slices:
            raise FileCode.EMPTY.error("The library's paths hold no image.")
        self._subjects = np.array([subject for subject, _ in slices])
        self._images = [image for _, image in slices]
        self._vectors, self._embed = embed(self._images), embed

    def ranked(self, case: Case) -> list[Pixels]:
        """The slices of other subjects, nearest first."""
        others = self._subjects != case.subject
        if not others.any():
            raise FileCode.EMPTY.error("The library holds no other subject.")
        [order] = nearest.ranked(self._embed([case.noisy]), self._vectors, others)
        return [self._images[n] for n in order[: others.sum()]]
