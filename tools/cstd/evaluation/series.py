"""4-D series: the noise that they lose, and the findings that they keep.

A series is (volumes, slices, H, W). A finding is painted in, and the results with and without it
are compared under the same noise.
"""

from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from cstd.client import DEFAULTS, Client
from cstd.evaluation import peers, requests
from cstd.evaluation.acceptance.repetitions import read_repetitions
from cstd.evaluation.demo import LEVEL, template
from cstd.evaluation.results import Results
from cstd.simulation.scanner import Protocol, Simulated
from cstd.simulation.series import (
    Brain,
    Gradients,
    Values,
    fitted_tensors,
    fitted_times,
    mean_magnitude,
    scanned,
)
from cstd_denoising.imaging.intensity import Pixels, peak
from cstd_denoising.imaging.masks import Mask
from cstd_denoising.options import Options

Denoiser = Callable[[Pixels], Pixels]
WORTH = "Averages that a simulated diffusion series is worth"
TENSORS = "Errors of tensors fitted to 30 volumes"
FINDINGS = "Findings in simulated series, in percent"
ACTIVATIONS = "Activations in time series, over those in the source"

HEAD = Protocol(0.02, g_factor=0.4)  # White matter has an SNR of 13 at b=0, and 6 at b=1000.
BODY = Protocol(0.04, g_factor=0.6, row_band=0.75, column_band=0.75, partial=0.75)
SMALL = Protocol(0.05)  # An SNR of 5, as in the spinal cord.
ECHO_TIMES = 20.0 * np.arange(1, 9)
INVERSION_TIMES = np.array([100, 180, 1100, 1180, 2100, 2180, 3100, 4100.0])
LESION = np.hypot(*np.mgrid[-2:3, -2:3]) <= 2.5
PITCH = 9  # Pixels between foci.
ACTIVATION = 0.02
SCORED = 200_000  # Values of a series. With many volumes, dwidenoise takes minutes for a slice.
WINDOWS = (None, 5)  # Of dwidenoise. A small series does better with more than its default.


def try_simulated(results: Results, client: Client) -> None:
    """On seven slices of the demo's template, with voxels of 2 mm."""
    anatomy = template()[LEVEL - 6 : LEVEL + 8 : 2, ::2, ::2]
    denoise = partial(_denoised, client, np.diag([2.0, 2, 2, 1]))
    # Averaging leaves the floor, and so does dwidenoise.
    kinds = {
        "CSTD": Options(series="diffusion", floor="keep"),
        "CSTD, series=none": Options(series="none", floor="keep"),
    }
    try_diffusion(results, anatomy, {n: partial(denoise, options=o) for n, o in kinds.items()})
    try_findings(results, anatomy, denoise)
    rows, columns = (np.s_[side // 2 - 20 : side // 2 + 20] for side in anatomy.shape[1:])
    cases = {
        "simulated": (anatomy, HEAD),
        "simulated, small and noisy": (anatomy[:, rows, columns], SMALL),
    }
    for name, (part, protocol) in cases.items():
        try_time_series(results, name, scanned(Brain(part).resting(30), protocol).noisy, denoise)


def try_real(results: Results, client: Client, pattern: str) -> None:
    volumes = read_repetitions([pattern], None, force=False)
    affine = None if volumes[0].voxel is None else np.diag([*volumes[0].voxel, 1])
    series = np.concatenate([volume.pixels for volume in volumes])
    try_time_series(results, Path(pattern).name, series, partial(_denoised, client, affine))


def _denoised(
    client: Client, affine: Values | None, series: Pixels, options: Options = DEFAULTS
) -> Pixels:
    return requests.denoised(client, requests.Volume(series, affine), options).pixels


def try_diffusion(results: Results, anatomy: Pixels, denoisers: Mapping[str, Denoiser]) -> None:
    head, rows, columns = Brain(anatomy), *(np.s_[n // 5 : -n // 5] for n in anatomy.shape[1:])
    cases = {f"head, {n}": (head, Gradients.shell(n), HEAD) for n in (4, 13, 30, 300)}
    cases["body, 13"] = Brain(anatomy[:, rows, columns]), Gradients.clinical(13), BODY
    for name, (brain, gradients, protocol) in cases.items():
        scan, count = scanned(brain.diffusion(gradients), protocol), len(gradients.values)
        chance = np.random.default_rng(0).random(brain.inside.shape)
        scored = brain.inside & (chance < SCORED / count / brain.inside.sum())
        for method, denoise in denoisers.items():
            results.add(WORTH, method, name, "", worth(denoise(scan.noisy), scan, scored))
        if peers.has_dwidenoise():
            windows = WINDOWS if count < 3**3 else WINDOWS[:1]
            best = max(
                worth(peers.dwidenoise(scan.noisy, w, scored), scan, scored) for w in windows
            )
            results.add(WORTH, peers.DWIDENOISE, name, "", best)


def try_findings(results: Results, anatomy: Pixels, denoise: Denoiser) -> None:
    brain, gradients = Brain(anatomy), Gradients.shell(30)
    scan = scanned(brain.diffusion(gradients), HEAD)
    result, masked = denoise(scan.noisy), denoise(scan.noisy * (brain.density > 0.2))
    for row, volumes in {"source": scan.noisy, "CSTD": result, "CSTD, masked": masked}.items():
        for name, tissue in brain.tissues.items():
            diffusivity, anisotropy = tensor_errors(volumes, scan, gradients, tissue)
            results.add(TENSORS, row, f"{name}: MD, %", "", 100 * diffusivity)
            results.add(TENSORS, row, f"{name}: FA", "", anisotropy)

    def add(row: str, share: float) -> None:
        results.add(FINDINGS, row, "CSTD", "", 100 * share)

    for factor in (0.6, 1.4):
        kept = lesion_kept(denoise, brain, gradients, result, factor)
        add(f"contrast of a lesion with {factor} times the diffusivity", kept)
    for mishap in ("moved", "dimmed"):
        own, others = mishap_shown(denoise, scan, result, brain.inside, mishap)
        add(f"a volume that {mishap}: in itself", own)
        add(f"a volume that {mishap}: most in another", others)
    course, shown = enhancement(denoise, brain, 20, 0.04)
    add("peak of an enhancing focus", shown.max() / course.max())
    add("its time to peak", shown.argmax() / course.argmax())
    echoes = scanned(brain.echoes(ECHO_TIMES), HEAD)
    add("noise left in 8 echoes", worth(denoise(echoes.noisy), echoes, brain.inside) ** -0.5)
    for constant in ("t1", "t2"):
        before, after = relaxation(denoise, brain, constant, HEAD)
        for name in ("grey", "white", "lesion"):
            add(f"{constant.upper()} in {name}, of the truth", float(np.median(after[name])))
        add(
            f"{constant.upper()}: its spread in white", after["white"].std() / before["white"].std()
        )


def try_time_series(results: Results, name: str, series: Pixels, denoise: Denoiser) -> None:
    mean, rest = series.mean(0), denoise(series)
    body = ndimage.minimum_filter(mean, (1, 5, 5)) > 0.2 * peak(mean)
    for side in (3, 2, 1):
        amplitude, t = activation_kept(
            denoise, series, rest, foci(body, np.ones((side, side), bool))
        )
        results.add(ACTIVATIONS, name, f"{side}×{side}: amplitude", "", amplitude)
        results.add(ACTIVATIONS, name, f"{side}×{side}: t", "", t)
    before, after = (np.diff(volumes[:, body], axis=0).var(0) for volumes in (series, rest))
    results.add(
        ACTIVATIONS, name, "noise", "", float(np.sqrt(np.median(after) / np.median(before)))
    )


def worth(result: Pixels, scan: Simulated, inside: Mask) -> float:
    """In averages. It may take the floor out or leave it, and is held to the nearer truth."""
    scan = scan._replace(
        noisy=scan.noisy[:, inside],
        signal=scan.signal[:, inside],
        level=np.broadcast_to(scan.level, inside.shape)[inside],
    )
    lifted = mean_magnitude(scan)
    after = min(np.square(result[:, inside] - truth).mean() for truth in (scan.signal, lifted))
    return float(np.square(scan.noisy - lifted).mean() / after)


def tensor_errors(volumes: Pixels, scan: Simulated, gradients: Gradients, tissue: Mask) -> Values:
    """Of the tissue's mean diffusivity, as a share, and of its mean FA."""
    found, truth = (
        np.mean(fitted_tensors(series[:, tissue], gradients), 1)
        for series in (volumes, scan.signal)
    )
    return np.asarray((found - truth) / [truth[0], 1])


def lesion_kept(
    denoise: Denoiser, brain: Brain, gradients: Gradients, healthy: Pixels, factor: float
) -> float:
    """Of a lesion that differs in its diffusivity alone. `healthy` is the result without it."""
    ill, lesions = deepcopy(brain), foci(brain.tissues["white"], LESION)
    ill.diffusivity[lesions] *= factor
    signal = ill.diffusion(gradients)
    shown = denoise(scanned(signal, HEAD).noisy) - healthy
    return float(shown[:, lesions].sum() / (signal - brain.diffusion(gradients))[:, lesions].sum())


def mishap_shown(
    denoise: Denoiser, scan: Simulated, sound: Pixels, inside: Mask, mishap: str
) -> tuple[float, float]:
    """The share of a volume's fault that shows in its own result, and the most in any other."""
    spoiled, n, middle = scan.signal.copy(), 5, len(inside) // 2
    if mishap == "moved":
        spoiled[n] = ndimage.shift(spoiled[n], (0, 2.5, 1.5), order=1)
    else:
        spoiled[n, middle, inside.shape[1] // 2 :] *= 0.2
    noisy = scanned(spoiled, HEAD).noisy
    if mishap == "lost":
        noisy[n, middle] = spoiled[n, middle] = 0
    change, fault = (denoise(noisy) - sound)[:, inside], (spoiled - scan.signal)[n, inside]
    shares = change @ fault / (fault @ fault)
    return float(shares[n]), float(np.abs(np.delete(shares, n)).max())


def activation_kept(
    denoise: Denoiser, series: Pixels, rest: Pixels, places: Mask
) -> tuple[float, float]:
    """Amplitude and t, with each focus on in its own random half of the volumes.

    `rest` is the result without them.
    """
    labels, count = ndimage.label(places)
    rng, active, blocks = np.random.default_rng(0), series.copy(), []
    for at in (labels == n + 1 for n in range(count)):
        on = rng.permutation(len(series)) < len(series) // 2
        active[:, at] += ACTIVATION * series[:, at].mean(0) * on[:, None]
        blocks.append((at, on))

    def effect(task: Pixels, quiet: Pixels) -> Values:
        change = task - quiet
        sizes = [change[:, at][on].mean() - change[:, at][~on].mean() for at, on in blocks]
        spreads = [quiet[:, at].mean(1).std() for at, _ in blocks]
        return np.array([np.sum(sizes), np.median(np.divide(sizes, spreads))])

    amplitude, t = effect(denoise(active), rest) / effect(active, series)
    return float(amplitude), float(t)


def enhancement(
    denoise: Denoiser, brain: Brain, count: int, height: float
) -> tuple[Values, Values]:
    """The course of 2×2 pixels that take up an agent and wash it out, and what is shown of it."""
    signal, times = brain.enhancing(count), np.linspace(0, 2.5, count)
    focus, course = (
        foci(brain.tissues["white"], np.ones((2, 2), bool)),
        times**3 * np.exp(-3 * times),
    )
    course *= height / course.max()
    ill, healthy = (
        denoise(scanned(volumes.astype(np.float32), Protocol(0.03)).noisy)
        for volumes in (signal + np.multiply.outer(course, focus), signal)
    )
    return course, (ill - healthy)[:, focus].mean(1)


def relaxation(
    denoise: Denoiser, brain: Brain, constant: str, protocol: Protocol
) -> list[dict[str, Values]]:
    """Each tissue's fitted `t1` or `t2` over the truth, before and after. Lesions have 30% more."""
    brain, lesions = deepcopy(brain), foci(brain.tissues["white"], LESION)
    truth, times = getattr(brain, constant), np.geomspace(30, 6000, 1500)
    truth[lesions] *= 1.3
    if constant == "t1":
        signal = brain.inversions(INVERSION_TIMES)
        curves = np.abs(1 - 2 * np.exp(-INVERSION_TIMES / times[:, None]))
    else:
        signal, curves = brain.echoes(ECHO_TIMES), np.exp(-ECHO_TIMES / times[:, None])
    noisy = scanned(signal, protocol).noisy
    tissues = {name: at & ~lesions for name, at in brain.tissues.items()} | {"lesion": lesions}
    return [
        {
            name: fitted_times(volumes[:, at], curves, times) / truth[at]
            for name, at in tissues.items()
        }
        for volumes in (noisy, denoise(noisy))
    ]


def foci(within: Mask, shape: NDArray[np.bool_]) -> Mask:
    """Of this shape, on a grid in every third slice."""
    centres = np.zeros(within.shape, bool)
    centres[min(len(within) - 1, 1) :: 3, ::PITCH, ::PITCH] = True
    return np.asarray(ndimage.binary_dilation(centres & within, shape[None]))
