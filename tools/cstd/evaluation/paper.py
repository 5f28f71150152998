"""The paper's four experiments."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import fft, ndimage
from skimage.registration import phase_cross_correlation

from cstd.evaluation.cases import Case, Method, Slice, central, parse_noise
from cstd.evaluation.methods import Network
from cstd.evaluation.metrics import psnr, ssim
from cstd.evaluation.ranking import MemoryLibrary
from cstd.evaluation.results import Results
from cstd_denoising.imaging.intensity import Pixels, peak
from cstd_denoising.imaging.masks import Mask, body_mask

PSNR, SSIM, REFERENCE_GAIN = "PSNR (dB)", "SSIM", "PSNR over no reference (dB)"
AVERAGES = "Averages that one real repetition is worth"
BLEND = 0.7


def compare_methods(
    results: Results, slices: Sequence[Slice], noises: Sequence[str], methods: Mapping[str, Method]
) -> None:
    """Experiments 1 and 2: scores at several noise levels, and example slices."""
    examples = []
    for noise in noises:
        for n, case in enumerate(one.scanned(parse_noise(noise)) for one in slices):
            outputs = {"noisy": case.noisy} | {name: run(case) for name, run in methods.items()}
            for name, output in outputs.items():
                results.add(PSNR, name, noise, case.subject, psnr(output, case.truth, case.head))
                results.add(SSIM, name, noise, case.subject, ssim(output, case.truth, case.head))
            if n == 0:
                examples.append(_labelled(outputs, case))
    results.box_plot(PSNR, "psnr")
    results.box_plot(SSIM, "ssim")
    results.panel("examples", examples)


def vary_references(
    results: Results,
    slices: Sequence[Slice],
    networks: Sequence[Network],
    library: MemoryLibrary,
    wrong_contrast: MemoryLibrary | None,
) -> None:
    """Experiment 3: what a better or worse reference changes, under the same noise."""
    for n, case in enumerate(one.scanned(parse_noise("gaussian:0.1")) for one in slices):
        ranked = library.ranked(case)
        choices = {
            "best": ranked[:1],
            "best three": ranked[:3],
            "poor": ranked[-1:],
            "random": [ranked[np.random.default_rng(n).integers(len(ranked))]],
        }
        if wrong_contrast:
            choices["wrong contrast"] = wrong_contrast.ranked(case)[:1]
        for network in networks:
            outputs = {"none": network(case.noisy)}
            alone = psnr(outputs["none"], case.truth, case.head)
            for choice, references in choices.items():
                outputs[choice] = network(case.noisy, *references)
                gain = psnr(outputs[choice], case.truth, case.head) - alone
                results.add(REFERENCE_GAIN, choice, network.name, case.subject, gain)
            if n == 0 and network is networks[0]:
                used = {"noisy": case.noisy} | {
                    name: chosen[-1] for name, chosen in choices.items()
                }
                results.panel("references", [used, _labelled(outputs, case)])


def real_repetitions(results: Results, scans: Pixels, methods: Mapping[str, Method]) -> None:
    """Experiment 4, on (repetitions, slices, H, W): each repetition is judged by the others."""
    scans = scans[:, central(scans[0], 6)] / np.float32(peak(scans))
    for n in range(len(scans)):
        sums: dict[str, Pixels] = {}
        for repeats in (_aligned(repeats, n) for repeats in scans.swapaxes(0, 1)):
            mean, inside = repeats.mean(0), _unclipped_brain(repeats)
            variance = float(repeats[:, inside].var(0, ddof=1).mean())
            others = np.delete(repeats, n, 0)
            case = Case("", repeats[n], mean, inside, variance**0.5, 0)
            outputs = {name: run(case) for name, run in methods.items()}
            first = next(iter(methods))
            outputs[f"{first}, strength {BLEND}"] = (
                BLEND * outputs[first] + (1 - BLEND) * case.noisy
            )
            for name, output in outputs.items():
                error = np.mean((output - others.mean(0))[inside] ** 2) - variance / len(others)
                sums[name] = sums.get(name, 0) + inside.sum() * np.array([variance, error])
        for name, (noise, error) in sums.items():
            results.add(AVERAGES, name, f"repetition {n + 1}", "", noise / error)
    results.panel("repetitions", [{"one": case.noisy, **outputs, f"mean of {len(scans)}": mean}])


def _aligned(repeats: Pixels, to: int) -> Pixels:
    """A drift of a third of a pixel would count for as much error as a denoiser leaves.

    The shift is made in k-space, since to interpolate would smooth the noise.
    """
    spectra = fft.fft2(repeats)
    for spectrum in spectra:
        shift, *_ = phase_cross_correlation(
            spectra[to], spectrum, upsample_factor=50, space="fourier", normalization=None
        )
        spectrum[...] = ndimage.fourier_shift(spectrum, shift)
    aligned: Pixels = fft.ifft2(spectra).real
    aligned[to] = repeats[to]
    return aligned


def _unclipped_brain(repeats: Pixels) -> Mask:
    smooth = ndimage.gaussian_filter(repeats.mean(0), 2)
    air = np.percentile(smooth, 10)
    brain: Mask = ndimage.binary_erosion(body_mask(smooth - air - 0.1), iterations=12)
    brain &= ndimage.maximum_filter(repeats.mean(0), 3) < 0.9 * repeats.max()
    return brain


def _labelled(outputs: Mapping[str, Pixels], case: Case) -> dict[str, Pixels]:
    labelled = {}
    for name, image in outputs.items():
        decibels, likeness = (score(image, case.truth, case.head) for score in (psnr, ssim))
        labelled[f"{name}: {decibels:.2f} / {likeness:.3f}"] = image
    return labelled | {"truth": case.truth}
