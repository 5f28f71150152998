"""What neighbouring slices and a guide add, and whether that is safe. All through the API."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from cstd.client import Client
from cstd.evaluation.cases import RICIAN, Case, Method, central, painted, shown, small_lesions
from cstd.evaluation.metrics import psnr
from cstd.evaluation.results import Results
from cstd.simulation.files import as_nifti, from_nifti
from cstd.simulation.scanner import simulate
from cstd.training.prepare import CleanStack
from cstd_denoising.formats.containers import Member
from cstd_denoising.formats.npy import as_npy
from cstd_denoising.imaging.intensity import Pixels, peak
from cstd_denoising.imaging.masks import body_mask
from cstd_denoising.options import Options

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
        return from_nifti(client.denoise(as_nifti(noisy, clean.affine)).content)

    def apart(noisy: Pixels) -> Pixels:
        return np.asarray(np.load(io.BytesIO(client.denoise(as_npy(noisy)).content)))

    case = _scanned(clean)
    joint, single = together(case.noisy), apart(case.noisy)
    lesions = np.zeros(case.truth.shape, bool)
    for n in range(2, len(lesions) - 1, 4):
        lesions[n] = small_lesions(case.truth[n], n)
    ill = _scanned(clean, painted(lesions)).noisy
    around = _scanned(clean, painted(np.roll(lesions, 1, 0) | np.roll(lesions, -1, 0))).noisy
    scores = {
        "slice by slice (dB)": _psnr(single, case),
        "as a volume (dB)": _psnr(joint, case),
        GAIN: _psnr(joint, case) - _psnr(single, case),
        **{f"{name} (dB)": _psnr(run(case), case) for name, run in peers.items()},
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
    guide = replace(guide, pixels=guide.pixels / np.float32(peak(guide.pixels)))

    def denoised(noisy: Pixels, pixels: Pixels | None) -> Pixels:
        files = {"target": as_nifti(noisy, clean.affine)}
        if pixels is not None:
            files["guide"] = as_nifti(pixels, guide.affine)
        options = Options(guide="none" if pixels is None else "guide")
        members = [Member(name, content.__bytes__) for name, content in files.items()]
        [content] = [result for _, result in client.denoise_series(members, options) if result]
        return from_nifti(content)

    case, pixel = _scanned(clean, seed=seed), np.linalg.norm(guide.affine[:3, 0])
    alone, guided = denoised(case.noisy, None), denoised(case.noisy, guide.pixels)
    altered = {
        "an equally noisy guide": _scanned(guide, seed=seed + 1000).noisy,
        f"a guide {OFF_BY} mm off": ndimage.shift(guide.pixels, (0, 0, OFF_BY / pixel)),
        f"a guide {OFF_BY} degrees off": ndimage.rotate(
            guide.pixels, OFF_BY, (1, 2), reshape=False
        ),
    }
    lesions = np.stack([small_lesions(image, seed) for image in case.truth])
    ill = _scanned(clean, painted(lesions), seed).noisy
    onto_guide = np.linalg.solve(clean.affine, guide.affine)
    marks = ndimage.affine_transform(
        painted(lesions).T, onto_guide, output_shape=guide.pixels.T.shape, order=0
    ).T
    base = _psnr(alone, case)
    return {
        **{f"{name} (dB)": _psnr(run(case), case) for name, run in peers.items()},
        "no guide (dB)": base,
        "a clean guide adds (dB)": _psnr(guided, case) - base,
        **{
            f"{n} adds (dB)": _psnr(denoised(case.noisy, p), case) - base
            for n, p in altered.items()
        },
        GUIDE_ONLY: abs(shown(denoised(case.noisy, guide.pixels + marks), guided, lesions)),
        TARGET_ONLY: 100
        * shown(denoised(ill, guide.pixels), guided, lesions)
        / shown(denoised(ill, None), alone, lesions),
    }


def _central(stack: CleanStack, count: int) -> CleanStack:
    run, affine = central(stack.pixels, count), stack.affine.copy()
    affine[:, 3] += run.start * affine[:, 2]
    return replace(
        stack, pixels=stack.pixels[run] / np.float32(peak(stack.pixels[run])), affine=affine
    )


def _scanned(stack: CleanStack, change: Pixels | float = 0, seed: int = 0) -> Case:
    head = np.stack([body_mask(image) for image in stack.pixels])
    truth = (stack.pixels + change).astype(np.float32)
    scan = simulate(truth, RICIAN, seed)
    return Case(stack.subject, scan.noisy, truth, head, float(RICIAN.sigma), scan.floor)


def _psnr(output: Pixels, case: Case) -> float:
    return psnr(output, case.truth, case.head)
