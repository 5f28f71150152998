"""Turns clean stacks of slices into a pack."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from cstd.training.pack import SLICE, Pack, compressed
from cstd_denoising.imaging.intensity import Pixels, normalised
from cstd_denoising.imaging.masks import is_empty
from cstd_shared.errors import InvalidInput

HELD_OUT_SHARE = 0.02
QUERY_SIGMA = 0.08
GUIDE_LIKENESS = 0.35  # The correlation of edges above which two slices show the same anatomy.

Embed = Callable[[Sequence[Pixels]], Pixels]


@dataclass(frozen=True)
class CleanStack:
    subject: str
    name: str
    pixels: Pixels
    """(slices, H, W), upright."""
    affine: NDArray[np.float64]
    """From (column, row, slice) to LPS millimetres; the identity where the file has none."""

    @property
    def spacing(self) -> float:
        return float(np.linalg.norm(self.affine[:, 2])) if len(self.pixels) > 1 else np.inf


def prepare(stacks: Iterable[CleanStack], embed: Embed, megabytes: float | None = None) -> Pack:
    """Splits by subject, and gives each slice references from other training subjects."""
    rng = np.random.default_rng(0)
    quantised = [(stack.subject, _anatomy(stack.pixels), stack.spacing) for stack in stacks]
    sizes = dict.fromkeys(sorted({subject for subject, images, _ in quantised if len(images)}), 0)
    if megabytes is not None:
        for subject, stack, _ in quantised:
            for image in stack:
                sizes[subject] += len(compressed(image)) + SLICE.itemsize + 8
    order = rng.permutation(list(sizes))
    fits = np.cumsum([sizes[name] for name in order]) <= (megabytes or np.inf) * 1e6 - 1000
    subjects = {str(name): n for n, name in enumerate(order[fits])}
    if len(subjects) < 3:
        raise InvalidInput(
            "too_few_subjects",
            f"Training needs at least 3 subjects, and {len(subjects)} were found. "
            "A subject is a PatientID, or else a folder.",
        )

    kept = [stack for stack in quantised if stack[0] in subjects]
    images = [image for _, stack, _ in kept for image in stack]
    slices = np.zeros(len(images), SLICE)
    slices["stack"] = np.repeat(np.arange(len(kept)), [len(stack) for _, stack, _ in kept])
    slices["subject"] = np.array([subjects[subject] for subject, _, _ in kept])[slices["stack"]]
    slices["spacing"] = np.array([spacing for _, _, spacing in kept])[slices["stack"]]
    # The subjects with the fewest slices are held out: whole volumes are scarcer.
    by_size = np.argsort(np.bincount(slices["subject"]), kind="stable")
    held_out = by_size[: max(1, round(HELD_OUT_SHARE * len(subjects)))]
    slices["held_out"] = np.isin(slices["subject"], held_out)
    slices["references"] = _references(images, slices, embed, rng)
    slices["guides"] = _guides(images, slices)
    return Pack(images, slices)


def _anatomy(pixels: Pixels) -> NDArray[np.uint8]:
    """The run of slices that show tissue, in 8 bits."""
    shown = np.flatnonzero([not is_empty(image) for image in normalised(pixels)])
    run = pixels[shown[0] : shown[-1] + 1] if shown.size else pixels[:0]
    top = float(np.percentile(pixels, 99.99))
    if pixels.max() > 255 or (pixels % 1).any():
        run = run * (255 / top)
    return run.round().clip(0, 255).astype(np.uint8)


def _references(
    images: list[NDArray[np.uint8]],
    slices: NDArray[np.void],
    embed: Embed,
    rng: np.random.Generator,
) -> NDArray[np.intp]:
    """As in service: a noisy query against clean slices."""
    blocks = np.array_split(np.arange(len(images)), -(-len(images) // 256))
    keys = np.concatenate([embed([images[n].astype(np.float32) for n in b]) for b in blocks])
    chosen = []
    for block in blocks:
        clean = [normalised(images[n].astype(np.float32)) for n in block]
        noisy = [abs(c + QUERY_SIGMA * rng.standard_normal(c.shape, np.float32)) for c in clean]
        allowed = (slices["subject"][block, None] != slices["subject"]) & ~slices["held_out"]
        ranked = np.argsort(np.where(allowed, -embed(noisy) @ keys.T, np.inf))
        ranks = np.arange(SLICE["references"].shape[0]) % allowed.sum(1, keepdims=True)
        chosen.append(np.take_along_axis(ranked, ranks, 1))
    return np.concatenate(chosen)


def _guides(images: list[NDArray[np.uint8]], slices: NDArray[np.void]) -> NDArray[np.intp]:
    """Slices of the same subject and grid, in another stack, whose edges lie in the same places."""
    guides = np.full((len(images), *SLICE["guides"].shape), -1)
    groups: dict[tuple[int, ...], list[int]] = {}
    for n, image in enumerate(images):
        groups.setdefault((slices["subject"][n], *image.shape), []).append(n)
    for group in groups.values():
        edges = np.stack([_edges(images[n]) for n in group])
        stack = slices["stack"][group]
        likeness = edges @ edges.T
        for own, other in permutations(np.unique(stack), 2):
            rows, columns = np.flatnonzero(stack == own), np.flatnonzero(stack == other)
            for row, scores in zip(rows, likeness[np.ix_(rows, columns)], strict=True):
                free = np.flatnonzero(guides[group[row]] < 0)
                if scores.max() > GUIDE_LIKENESS and free.size:
                    guides[group[row], free[0]] = group[columns[scores.argmax()]]
    return guides


def _edges(image: NDArray[np.uint8]) -> Pixels:
    """Fine edge structure, whatever its sign, as a unit vector."""
    strength = np.sqrt(ndimage.gaussian_gradient_magnitude(image.astype(np.float32), 1))
    fine: Pixels = (strength - ndimage.uniform_filter(strength, 11)).ravel()
    return fine / (np.linalg.norm(fine) + np.float32(1e-6))
