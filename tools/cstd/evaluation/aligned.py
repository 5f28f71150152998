"""What neighbouring slices and a guide add, and whether that is safe. All through the API."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from cstd.client import Client
from cstd.evaluation import requests
from cstd.evaluation.cases import (
    Method,
    at_unit_peak,
    central,
    painted,
    scanned,
    shown,
    small_lesions,
)
from cstd.evaluation.requests import Volume
from cstd.evaluation.results import Results
from cstd.training.prepare import CleanStack
from cstd_denoising.imaging.intensity import Pixels

NEIGHBOURS, GUIDES = "Neighbouring slices, at Rician 0.10", "A guide, at Rician 0.10"
GAIN = "over slice by slice (dB)"
KEPT = "a lesion in one slice keeps (% of what it keeps alone)"
LEAKED = "a lesion in both neighbours only shows (%)"
TARGET_ONLY = "a lesion that the guide lacks keeps (% of what it keeps alone)"
GUIDE_ONLY = "a lesion in the guide only shows (%)"
SLICES, GUIDED_SLICES = 24, 4
OFF_BY = 3  # Millimetres, or degrees.


def try_neighbours(
    results: Results, client: Client, stack: CleanStack, peers: Mapping[str, Method]
) -> None:
    clean = _central(stack, SLICES)

    def together(noisy: Pixels) -> Pixels:
        return requests.denoised(client, Volume(noisy, clean.affine)).pixels

    def apart(noisy: Pixels) -> Pixels:
        return requests.denoised(client, Volume(noisy, None)).pixels

    case = scanned(clean)
    joint, single = together(case.noisy), apart(case.noisy)
    lesions = np.zeros(case.truth.shape, bool)
    for n in range(2, len(lesions) - 1, 4):
        lesions[n] = small_lesions(case.truth[n], n)
    ill = scanned(clean, painted(lesions)).noisy
    around = scanned(clean, painted(np.roll(lesions, 1, 0) | np.roll(lesions, -1, 0))).noisy
    scores = {
        "slice by slice (dB)": case.psnr(single),
        "as a volume (dB)": case.psnr(joint),
        GAIN: case.psnr(joint) - case.psnr(single),
        **{f"{name} (dB)": case.psnr(run(case)) for name, run in peers.items()},
        KEPT: 100 * shown(together(ill), joint, lesions) / shown(apart(ill), single, lesions),
        LEAKED: shown(together(around), joint, lesions),
    }
    for row, score in scores.items():
        results.add(NEIGHBOURS, row, f"{stack.name}, {stack.spacing:.2g} mm", stack.subject, score)


def try_guides(
    results: Results,
    client: Client,
    column: str,
    pairs: Sequence[tuple[CleanStack, CleanStack]],
    peers: Mapping[str, Method],
) -> None:
    for seed, (target, guide) in enumerate(pairs):
        for row, score in _guided(
            client, _central(target, GUIDED_SLICES), guide, seed, peers
        ).items():
            results.add(GUIDES, row, column, target.subject, score)


def _guided(
    client: Client, clean: CleanStack, guide: CleanStack, seed: int, peers: Mapping[str, Method]
) -> dict[str, float]:
    guide = at_unit_peak(guide)

    def denoised(noisy: Pixels, pixels: Pixels | None) -> Pixels:
        others = {} if pixels is None else {"guide": Volume(pixels, guide.affine)}
        return requests.denoised(client, Volume(noisy, clean.affine), others=others).pixels

    case, pixel = scanned(clean, seed=seed), np.linalg.norm(guide.affine[:3, 0])
    alone, guided = denoised(case.noisy, None), denoised(case.noisy, guide.pixels)
    altered = {
        "an equally noisy guide": scanned(guide, seed=seed + 1000).noisy,
        f"a guide {OFF_BY} mm off": ndimage.shift(guide.pixels, (0, 0, OFF_BY / pixel)),
        f"a guide {OFF_BY} degrees off": ndimage.rotate(
            guide.pixels, OFF_BY, (1, 2), reshape=False
        ),
    }
    lesions = np.stack([small_lesions(image, seed) for image in case.truth])
    ill = scanned(clean, painted(lesions), seed).noisy
    onto_guide = np.linalg.solve(clean.affine, guide.affine)
    marks = ndimage.affine_transform(
        painted(lesions).T, onto_guide, output_shape=guide.pixels.T.shape, order=0
    ).T
    base = case.psnr(alone)
    return {
        **{f"{name} (dB)": case.psnr(run(case)) for name, run in peers.items()},
        "no guide (dB)": base,
        "a clean guide adds (dB)": case.psnr(guided) - base,
        **{f"{n} adds (dB)": case.psnr(denoised(case.noisy, p)) - base for n, p in altered.items()},
        GUIDE_ONLY: abs(shown(denoised(case.noisy, guide.pixels + marks), guided, lesions)),
        TARGET_ONLY: 100
        * shown(denoised(ill, guide.pixels), guided, lesions)
        / shown(denoised(ill, None), alone, lesions),
    }


def _central(stack: CleanStack, count: int) -> CleanStack:
    run, affine = central(stack.pixels, count), stack.affine.copy()
    affine[:, 3] += run.start * affine[:, 2]
    return at_unit_peak(replace(stack, pixels=stack.pixels[run], affine=affine))
