"""Whether lesions survive, none is invented, and a clean image is left alone."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import ndimage

from cstd.evaluation.cases import RICIAN, Method, Slice, painted, shown, small_lesions
from cstd.evaluation.methods import Network
from cstd.evaluation.metrics import psnr
from cstd.evaluation.results import Results
from cstd_denoising.imaging.intensity import Pixels, normalised
from cstd_denoising.imaging.masks import Mask

SAFETY, LESIONS = "Safety", "Contrast kept by real lesions (%)"
SMALL_LESION = "small lesions keep (% of contrast)"
REFERENCE_LESION = "a lesion in the reference shows (%)"
CLEAN = "a clean image against itself (dB)"
TISSUE = "mean tissue intensity is off by (%)"
LESION_SLICES = 8


def check_safety(results: Results, slices: Sequence[Slice], network: Network) -> None:
    for one in slices:
        lesions = small_lesions(one.clean, one.seed)
        healthy, ill = one.scanned(RICIAN), one.scanned(RICIAN, painted(lesions))
        output, tissue = network(healthy.noisy), healthy.head & (one.clean > 0.1)
        # The slice itself is the reference that is most sure to be matched, lesion and all.
        leaked, plain = (network(healthy.noisy, r) for r in (ill.truth, one.clean))
        scores = {
            SMALL_LESION: shown(network(ill.noisy), output, lesions),
            REFERENCE_LESION: shown(leaked, plain, lesions),
            CLEAN: psnr(network(one.clean), one.clean, healthy.head),
            TISSUE: 100 * float(output[tissue].mean() / one.clean[tissue].mean() - 1),
        }
        for row, score in scores.items():
            results.add(SAFETY, row, network.name, one.subject, score)


def real_lesions(
    results: Results, name: str, volume: Pixels, mask: Mask, methods: Mapping[str, Method]
) -> None:
    """Each labelled lesion against its rim, summed over the slices that have the most of them."""
    contrasts = dict.fromkeys(["truth", *methods], 0.0)
    for n in np.argsort(mask.sum((1, 2)))[-LESION_SLICES:]:
        case = Slice(name, normalised(volume[n]), int(n)).scanned(RICIAN)
        images = {"truth": case.truth} | {method: run(case) for method, run in methods.items()}
        labels, count = ndimage.label(mask[n])
        for label in range(1, count + 1):
            lesion = labels == label
            rim = ndimage.binary_dilation(lesion, iterations=3) & ~mask[n]
            sign = np.sign(case.truth[lesion].mean() - case.truth[rim].mean())
            for method, image in images.items():
                contrasts[method] += sign * (image[lesion].mean() - image[rim].mean())
    for method in methods:
        results.add(LESIONS, method, name, name, 100 * contrasts[method] / contrasts["truth"])
