"""Training examples: crops of a pack's slices, scanned anew each time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage
from torch import Tensor
from torch.utils.data import Dataset, default_collate

from cstd.training.lesions import paint_lesions
from cstd.training.pack import Pack
from cstd.training.scanner import Protocol, acquire, draw_protocol
from cstd_denoising.intensity import Pixels, normalised, peak
from cstd_denoising.masks import head_mask
from cstd_denoising.network.noise import Noise
from cstd_denoising.network.planes import FARTHEST_SECOND, NEIGHBOURS, Own

CROP = 96
LARGE_MATRIX = 256
SLICES_A_STACK = 60  # A longer stack is drawn from no more often than one of this length.
NEIGHBOUR_SHARE = 0.38  # Of the examples with own images. The others have a guide.
LESION_SHARE = 0.42
# Less added noise than this, and the networks would learn to leave the slice's own noise alone.
OVER_OWN_NOISE = 1.5
AIR_WEIGHT, LESION_WEIGHT = 0.1, 8.0
DECOY_WEIGHT = 120.0  # Where only the guide has a lesion. To copy it over would be to invent one.


class Example(NamedTuple):
    noisy: Tensor
    truth: Tensor
    head: Tensor
    weight: Tensor
    """Of each pixel's error."""
    noise: Noise
    reference: Tensor
    own: Own


@dataclass(frozen=True)
class View:
    """A crop, placed in shares of the image so that it suits a reference of another size."""

    place: tuple[float, float]
    zoom: float
    turns: int
    mirrored: bool
    size: int

    def of(self, image: NDArray[np.generic]) -> Pixels:
        side = round(self.size / self.zoom)
        top, left = (round(p * (n - side)) for p, n in zip(self.place, image.shape, strict=True))
        crop = Image.fromarray(image).crop((left, top, left + side, top + side)).convert("F")
        turned = np.rot90(
            np.asarray(crop.resize((self.size, self.size), Image.Resampling.LANCZOS)), self.turns
        )
        return (turned[:, ::-1] if self.mirrored else turned).clip(min=0)


class Batches(Dataset[Example]):
    """Batch number n is always the same, so a resumed run goes on where it stopped."""

    def __init__(
        self,
        pack: Pack,
        size: int,
        *,
        held_out: bool,
        own: float,
        seed: int,
        crop: int = CROP,
        plain: bool = False,
    ) -> None:
        """`own` is the share of examples that come with neighbours or a guide."""
        self.pack, self.size, self.own, self.seed = pack, size, own, seed
        self.crop, self.plain = crop, plain
        self.peaks = [peak(image.astype(np.float32)) for image in pack.images]
        self.surveyed: dict[int, tuple[NDArray[np.uint8], float]] = {}
        slices = pack.slices
        length = np.bincount(slices["stack"])[slices["stack"]]
        chance = (slices["held_out"] == held_out) * np.minimum(1, SLICES_A_STACK / length)
        self.any = chance.cumsum()
        self.with_neighbours = (
            chance * (length > 1) / slices["spacing"].clip(min=1) ** 1.5
        ).cumsum()
        self.with_guide = (chance * (slices["guides"][:, 0] >= 0)).cumsum()

    def __getitem__(self, number: int) -> Example:
        rng = np.random.default_rng([self.seed, number])
        batch: Example = default_collate([self.example(rng) for _ in range(self.size)])
        return batch

    def example(self, rng: np.random.Generator) -> Example:
        kind = rng.random()
        stacked = kind < NEIGHBOUR_SHARE * self.own and self.with_neighbours[-1] > 0
        guided = NEIGHBOUR_SHARE * self.own <= kind < self.own and self.with_guide[-1] > 0
        n = _draw(self.with_neighbours if stacked else self.with_guide if guided else self.any, rng)
        guides = [g for g in self.pack.slices["guides"][n] if g >= 0]
        guided |= bool(stacked and guides and rng.random() < 0.3)
        view = self._view(n, rng)

        # The slice, its neighbours and its guide.
        images = np.zeros((len(NEIGHBOURS) + 2, self.crop, self.crop), np.float32)
        images[0] = view.of(self.pack.images[n]) / self.peaks[n]
        scanned = images[: -1 if stacked else 1]
        closeness = self._neighbours(n, view, scanned, rng) if stacked else [0] * len(NEIGHBOURS)
        if not self.plain:
            scanned[:] = _recontrast(scanned, rng)
        if guided:
            images[-1] = self._guide(rng.choice(guides), view, rng)
        mask, own_noise = self._survey(n)
        head = view.of(mask) > 127
        evidence, healthy = np.zeros_like(images[0]), images[[0, -1]]
        if rng.random() < LESION_SHARE + 0.15 * guided:
            share = 0.5 if guided else 0.7 if stacked else 0.8
            evidence = paint_lesions(
                images, head & (images[0] > 0.12), lambda: _visibility(share, rng), rng
            )

        in_slice, in_guide = np.abs(images[[0, -1]] - healthy)
        decoys = guided & (in_slice == 0) & (in_guide > 0.04)

        protocol = draw_protocol(rng, OVER_OWN_NOISE * own_noise * min(view.zoom, 1) ** 2)
        scan = acquire(scanned, head, protocol, rng)
        scale = peak(scan.noisy[0]) * rng.uniform(0.92, 1.15) ** 2
        guide, guide_level = images[-1], 0.0
        if guided:
            guide, guide_level = _scan_guide(guide, protocol, rng)
        # To insist on a lesion that the noise hides would teach the network to invent one.
        detectable = (evidence / (3 * protocol.sigma) - 1.3).clip(0, 1)
        weight = AIR_WEIGHT + (1 - AIR_WEIGHT) * head + LESION_WEIGHT * detectable
        weight += DECOY_WEIGHT * decoys
        return Example(
            _tensor(scan.noisy[:1] / scale),
            _tensor(scan.truth[None] / scale),
            _tensor(head[None]),
            _tensor(weight[None] / weight.mean()),
            Noise(
                _tensor(scan.level[None] / scale), _column(scan.floor), _column(scan.correlation)
            ),
            _tensor(self._reference(n, view, rng)[None, None]),
            Own(
                _tensor(scan.noisy[1:] / scale if stacked else images[1:-1]),
                _column(closeness),
                _tensor(guide[None]),
                _column(guide_level),
            ),
        )

    def _view(self, n: int, rng: np.random.Generator) -> View:
        if self.plain:
            return View((rng.random(), rng.random()), 1, 0, rng.random() < 0.5, self.crop)
        # Shrinking gives sharper and cleaner targets, and large matrices have room for it.
        shrink = 0.45 if min(self.pack.images[n].shape) > LARGE_MATRIX else 0.14
        zooms = [rng.uniform(0.4, 0.9), rng.uniform(1.1, 2.2), 1]
        zoom = rng.choice(zooms, p=[shrink, 0.1, 0.9 - shrink])
        turns = int(rng.integers(4)) if rng.random() < 0.2 else 0
        return View((rng.random(), rng.random()), zoom, turns, rng.random() < 0.5, self.crop)

    def _survey(self, n: int) -> tuple[NDArray[np.uint8], float]:
        """A slice's head mask and its own noise."""
        if n not in self.surveyed:
            image = self.pack.images[n].astype(np.float32) / self.peaks[n]
            head = head_mask(image)
            self.surveyed[n] = head * np.uint8(255), _own_noise(image, head)
        return self.surveyed[n]

    def _neighbours(self, n: int, view: View, out: Pixels, rng: np.random.Generator) -> list[float]:
        """Fills `out` after its first slice, and returns those neighbours' closeness."""
        slices = self.pack.slices
        spacing = slices["spacing"][n]
        step = rng.choice([1, 2, 3], p=[0.8, 0.13, 0.07]) if spacing < 1.5 else 1
        offsets = np.array([0, *NEIGHBOURS]) * step * rng.choice([1, -1])
        distances = abs(offsets) * spacing / rng.uniform(0.85, 1.2)
        others = (n + offsets).clip(0, len(slices) - 1)
        there = (others == n + offsets) & (slices["stack"][others] == slices["stack"][n])
        there[3:] &= distances[3:] <= FARTHEST_SECOND
        for place in np.flatnonzero(there)[1:]:
            out[place] = view.of(self.pack.images[others[place]]) / self.peaks[n]
        if there.all() and rng.random() < 0.35:  # As after interpolation between slices.
            order = offsets.argsort()
            out[order] = ndimage.gaussian_filter1d(out[order], rng.uniform(0.4, 0.9), 0)
        for place in np.flatnonzero(there & (rng.random(len(there)) < 0.05) & (offsets != 0)):
            out[place] = _displaced(out[place], rng) * rng.uniform(0.85, 1.15)
        there &= rng.random(len(there)) < 0.95
        return list(there[1:] / distances[1:].clip(min=1))

    def _guide(self, n: int, view: View, rng: np.random.Generator) -> Pixels:
        guide = view.of(self.pack.images[n]) / np.float32(self.peaks[n])
        if rng.random() < 0.24:
            guide = _displaced(guide, rng)
        if rng.random() < 0.08:
            guide = ndimage.gaussian_filter(guide, rng.uniform(0.3, 1.5, 2))
        return guide

    def _reference(self, n: int, view: View, rng: np.random.Generator) -> Pixels:
        slices = self.pack.slices
        chosen = rng.choice(slices["references"][n])
        stranger = rng.choice(slices["references"][_draw(self.any, rng)])
        if rng.random() < 0.15 and slices["subject"][stranger] != slices["subject"][n]:
            chosen = stranger
        reference = view.of(self.pack.images[chosen])[None] / np.float32(self.peaks[chosen])
        if rng.random() < 0.15:
            paint_lesions(reference, reference[0] > 0.12, lambda: np.ones(1), rng)
        return np.asarray(reference[0])


def _draw(cumulative: NDArray[np.float64], rng: np.random.Generator) -> int:
    return int(cumulative.searchsorted(rng.uniform(0, cumulative[-1]), "right"))


def _own_noise(image: Pixels, head: NDArray[np.bool_]) -> float:
    """From the finest diagonal detail, in the calmer parts of the head."""
    detail = np.diff(np.diff(image, axis=0, prepend=0), axis=1, prepend=0) / 2
    calm = ndimage.uniform_filter(detail**2, 8)[::4, ::4][head[::4, ::4]].clip(min=0)
    return min(float(np.percentile(calm, 20)) ** 0.5, 0.03) if calm.size else 0.0


def _recontrast(images: Pixels, rng: np.random.Generator) -> Pixels:
    """Now and then, a contrast that the data lacks, or a slice that is nearly all air."""
    kind = rng.random()
    if kind < 0.1:
        curve = np.array([0, *rng.uniform(0.1, 1, 3), 1.3])
        return np.asarray(np.interp(images, [0.02, 0.25, 0.5, 0.9, 2], curve), np.float32)
    if kind < 0.2:
        return images ** np.float32(np.exp(rng.uniform(-0.3, 0.5)))
    if kind < 0.215:
        return images * np.float32(rng.uniform(0, 0.5) ** 2)
    return images


def _visibility(share: float, rng: np.random.Generator) -> NDArray[np.float64]:
    """One lesion's contrast in the slice, its neighbours and its guide. Any may lack it."""
    shown = rng.random(6) < (share, 0.55, 0.55, 0.6, 0.6, 0.6)
    shown[3:5] &= shown[1:3]
    in_guide = rng.uniform(-1 if shown[0] else 0.3, 1.3)
    return np.where(shown, [1, *rng.uniform(0.5, 1.1, 4), in_guide], 0)


def _displaced(image: Pixels, rng: np.random.Generator) -> Pixels:
    degrees, right, down = rng.uniform(0.05, 1) * rng.normal(0, 3.5, 3)
    moved = Image.fromarray(image).rotate(
        degrees, Image.Resampling.BICUBIC, translate=(right, down)
    )
    return np.asarray(moved).clip(min=0)


def _scan_guide(guide: Pixels, like: Protocol, rng: np.random.Generator) -> tuple[Pixels, float]:
    sigma = rng.choice([rng.uniform(0.001, 0.01), like.sigma * rng.uniform(0.1, 1.3)], p=[0.5, 0.5])
    protocol = Protocol(sigma, like.coils, like.band, like.partial, like.taper)
    noisy = acquire(guide[None], np.ones_like(guide, bool), protocol, rng).noisy[0]
    return normalised(noisy), (sigma + rng.uniform(0, 0.006)) / peak(noisy)


def _tensor(array: NDArray[np.generic]) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(array, np.float32))


def _column(values: float | Sequence[float]) -> Tensor:
    return _tensor(np.reshape(values, (-1, 1, 1)))
