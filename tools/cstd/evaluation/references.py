"""The paper's third experiment: what a better or worse reference changes, under the same noise."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import ndimage

from cstd.evaluation.cases import Case, Slice, painted, parse_noise, shown, small_lesions
from cstd.evaluation.comparison import with_scores
from cstd.evaluation.methods import Network
from cstd.evaluation.ranking import MemoryLibrary
from cstd.evaluation.results import Results
from cstd_denoising.imaging.intensity import Pixels

GAIN, LEAKS = "PSNR over no reference (dB)", "What comes through from a reference (%)"
TWIN, COPY = "the truth, turned and moved", "the noisy slice itself"
TWIN_LESION = "of the contrast of a lesion that only the turned truth has"
NOISE_KEPT = "of the noise, when the noisy slice is its own reference"
NOISE = "gaussian:0.1"
DEGREES, PIXELS = 4, 9


def vary_references(
    results: Results,
    slices: Sequence[Slice],
    networks: Sequence[Network],
    library: MemoryLibrary | None,
    wrong: Mapping[str, MemoryLibrary],
) -> None:
    """`wrong` are libraries of what should not help, such as another contrast or organ."""
    for n, one in enumerate(slices):
        case, lesions = one.scanned(parse_noise(NOISE)), small_lesions(one.clean, one.seed)
        choices = {TWIN: [_moved(case.truth, n)], COPY: [case.noisy]}
        choices |= _from_library(library, case, n) if library else {}
        choices |= {name: other.ranked(case)[:1] for name, other in wrong.items()}
        ill_twin = _moved(case.truth + painted(lesions), n)
        for network in networks:
            alone = network(case.noisy)
            outputs = {name: network(case.noisy, *chosen) for name, chosen in choices.items()}
            for name, output in outputs.items():
                gain = case.psnr(output) - case.psnr(alone)
                results.add(GAIN, name, network.name, case.subject, gain)
            leaks = {
                TWIN_LESION: shown(network(case.noisy, ill_twin), outputs[TWIN], lesions),
                NOISE_KEPT: _noise_in(outputs[COPY] - alone, case),
            }
            for name, share in leaks.items():
                results.add(LEAKS, name, network.name, case.subject, share)
            if n == 0 and network is networks[0]:
                used = {"noisy": case.noisy} | {name: c[-1] for name, c in choices.items()}
                results.panel("references", [used, with_scores({"none": alone} | outputs, case)])


def _from_library(library: MemoryLibrary, case: Case, seed: int) -> dict[str, list[Pixels]]:
    ranked = library.ranked(case)
    return {
        "best": ranked[:1],
        "best three": ranked[:3],
        "poor": ranked[-1:],
        "random": [ranked[np.random.default_rng(seed).integers(len(ranked))]],
    }


def _moved(image: Pixels, seed: int) -> Pixels:
    """As the same head would lie in another exam. Each slice moves in a direction of its own."""
    heading = np.random.default_rng(seed).uniform(0, 2 * np.pi)
    turned = ndimage.rotate(image, DEGREES, reshape=False)
    moved = ndimage.shift(turned, PIXELS * np.array([np.sin(heading), np.cos(heading)]))
    return np.asarray(moved.clip(min=0))


def _noise_in(change: Pixels, case: Case) -> float:
    noise = (case.noisy - case.truth)[case.head]
    return float(100 * change[case.head] @ noise / (noise @ noise))
