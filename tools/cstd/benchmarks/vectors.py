"""More vectors than there are slices: real embeddings, expanded with their own statistics."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from cstd.simulation.scanner import Protocol, simulate
from cstd.training.prepare import CleanStack, Embed
from cstd_denoising.formats.codes import FileCode
from cstd_denoising.imaging.intensity import Pixels, normalised
from cstd_denoising.imaging.masks import is_empty

PAIRS = 4096  # Twice the dimensions, so that the spread has full rank.
QUERIES = 1000
QUERY_EVERY = 5  # Of the subjects.


@dataclass(frozen=True)
class Vectors:
    anchors: Tensor
    """Embeddings of the library subjects' slices, each turned, shifted, zoomed and recontrasted."""
    spread: Tensor
    """A root of the covariance between two such versions of one slice."""
    queries: Tensor
    """Embeddings of the other subjects' slices, with Rician noise."""

    @classmethod
    def of(cls, stacks: Sequence[CleanStack], embed: Embed, count: int) -> "Vectors":
        """For a library of `count` vectors. A small one is based on fewer slices."""
        pairs, queries = min(PAIRS, count // 16), min(QUERIES, count // 16)
        subjects, rng = sorted({stack.subject for stack in stacks}), np.random.default_rng(0)
        asking = set(subjects[::QUERY_EVERY])
        sides: dict[bool, list[Pixels]] = {False: [], True: []}
        for stack in stacks:
            images = map(normalised, stack.pixels)
            sides[stack.subject in asking] += [image for image in images if not is_empty(image)]
        if not all(sides.values()):
            raise FileCode.EMPTY.error("The retrieval benchmark needs two subjects or more.")
        stored, asked = (
            [sides[side][n] for n in rng.integers(len(sides[side]), size=size)]
            for side, size in ((False, pairs), (True, queries))
        )
        first, second = (torch.from_numpy(embed([_varied(s, rng) for s in stored])) for _ in "12")
        differences = (first - second).double()
        covariance = differences.T @ differences / (2 * pairs) + 1e-12 * torch.eye(first.shape[1])
        noisy = [
            simulate(s, Protocol(rng.uniform(0.03, 0.2)), n).noisy for n, s in enumerate(asked)
        ]
        spread = torch.linalg.cholesky(covariance).float()
        return cls(torch.cat([first, second]), spread, torch.from_numpy(embed(noisy)))

    def expanded(self, count: int, at_once: int) -> Iterator[Tensor]:
        generator = torch.Generator().manual_seed(0)
        for first in range(0, count, at_once):
            size = min(at_once, count - first)
            chosen = self.anchors[torch.randint(len(self.anchors), [size], generator=generator)]
            steps = torch.randn(chosen.shape, generator=generator) @ self.spread.T
            yield F.normalize((chosen + steps).relu_())  # ResNet50's features are never negative.


def _varied(image: Pixels, rng: np.random.Generator) -> Pixels:
    picture = Image.fromarray(image.clip(min=0) ** np.float32(rng.uniform(0.8, 1.25)))
    picture.thumbnail((128, 128))
    right, down = rng.normal(0, 0.02 * picture.width, 2)
    turned = picture.rotate(rng.normal(0, 6), Image.Resampling.BILINEAR, translate=(right, down))
    x, y = rng.uniform(-0.06, 0.06) * np.array(picture.size)
    return np.array(turned.crop((x, y, picture.width - x, picture.height - y)))
