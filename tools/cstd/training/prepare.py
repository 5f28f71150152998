"""Turns clean stacks of slices into a pack."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, permutations

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from cstd.training.exams import other_exam, volume_of
from cstd.training.nearest import ranked
from cstd.training.pack import SLICE, Pack, compressed
from cstd_denoising.imaging.intensity import Pixels, normalised
from cstd_denoising.imaging.masks import is_empty
from cstd_shared.errors import InvalidInput

HELD_OUT_SHARE = 0.02
PRIOR_PEAK = np.float32(190)  # The grey of bright tissue, with room above it.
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
    by_subject: dict[str, list[CleanStack]] = defaultdict(list)
    for stack in map(_anatomy, stacks):
        if len(stack.pixels):
            by_subject[stack.subject].append(stack)
    room = (megabytes or np.inf) * 1e6 - 1000
    kept: list[CleanStack] = []
    subjects: list[int] = []
    priors: list[dict[int, Pixels]] = []
    for number, subject in enumerate(rng.permutation(sorted(by_subject))):
        own, exams = by_subject[subject], _other_exams(by_subject[subject])
        if megabytes is not None:
            added = chain(*(stack.pixels for stack in own), *(exam.values() for exam in exams))
            room -= sum(len(compressed(_bytes(image))) + SLICE.itemsize + 8 for image in added)
        if room < 0:
            break
        kept, priors, subjects = kept + own, priors + exams, subjects + [number] * len(own)
    if len(set(subjects)) < 3:
        raise InvalidInput(
            "too_few_subjects",
            f"Training needs at least 3 subjects, and {len(set(subjects))} were found. "
            "A subject is a PatientID, or else a folder.",
        )

    images = [_bytes(image) for stack in kept for image in stack.pixels]
    slices = np.full(len(images), -1, SLICE)
    slices["stack"] = np.repeat(np.arange(len(kept)), [len(stack.pixels) for stack in kept])
    slices["subject"] = np.array(subjects)[slices["stack"]]
    slices["spacing"] = np.array([stack.spacing for stack in kept])[slices["stack"]]
    # The subjects with the fewest slices are held out: whole volumes are scarcer.
    by_size = np.argsort(np.bincount(slices["subject"]), kind="stable")
    held_out = by_size[: max(1, round(HELD_OUT_SHARE * len(by_size)))]
    slices["held_out"] = np.isin(slices["subject"], held_out)
    slices["references"] = _references(images, slices, embed, rng)
    slices["guides"] = _guides(images, slices)
    return _with_priors(Pack(images, slices), priors)


def _anatomy(stack: CleanStack) -> CleanStack:
    """The run of slices that show tissue, in whole numbers of 8 bits."""
    pixels, affine = stack.pixels, stack.affine.copy()
    shown = np.flatnonzero([not is_empty(image) for image in normalised(pixels)])
    run = pixels[shown[0] : shown[-1] + 1] if shown.size else pixels[:0]
    affine[:, 3] += shown[:1].sum() * affine[:, 2]
    if pixels.max() > 255 or (pixels % 1).any():
        run = run * np.float32(255 / np.percentile(pixels, 99.99))
    return replace(stack, pixels=_bytes(run).astype(np.float16), affine=affine)


def _bytes(image: Pixels) -> NDArray[np.uint8]:
    return image.round().clip(0, 255).astype(np.uint8)


def _other_exams(stacks: list[CleanStack]) -> list[dict[int, Pixels]]:
    """For each of one subject's stacks, in the units of 8 bits."""
    volumes = [volume_of(stack.pixels, stack.affine) for stack in stacks]
    exams = (other_exam(v, [other for other in volumes if other is not v]) for v in volumes)
    return [{n: PRIOR_PEAK * image for n, image in exam.items()} for exam in exams]


def _with_priors(pack: Pack, exams: list[dict[int, Pixels]]) -> Pack:
    """Each stack's other exam becomes a stack of its own, at the pack's end."""
    starts = np.searchsorted(pack.slices["stack"], np.arange(len(exams)))
    owners = [start + n for start, exam in zip(starts, exams, strict=True) for n in exam]
    added = pack.slices[owners]
    added["stack"] += len(exams)
    added["guides"] = -1
    pack.slices["prior"][owners] = len(pack.images) + np.arange(len(owners))
    images = [_bytes(image) for exam in exams for image in exam.values()]
    return Pack(pack.images + images, np.concatenate([pack.slices, added]))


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
        ranks = np.arange(SLICE["references"].shape[0]) % allowed.sum(1, keepdims=True)
        chosen.append(np.take_along_axis(ranked(embed(noisy), keys, allowed), ranks, 1))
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
