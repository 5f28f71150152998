"""Clean slices with simulated noise, the same on every run."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from cstd.evaluation import metrics
from cstd.simulation.scanner import Protocol, simulate
from cstd.training.prepare import CleanStack
from cstd_denoising.imaging.intensity import Pixels, normalised, peak
from cstd_denoising.imaging.masks import Mask, body_mask, tissue
from cstd_shared.codes import RequestCode

KINDS = {
    "gaussian": Protocol(0, coils=0),
    "rician": Protocol(0),
    "scanner": Protocol(0, coils=4, row_band=0.7, column_band=0.7, g_factor=0.6),
}
RICIAN = Protocol(0.1)
LESION_CONTRAST, LESION_RADIUS, LESIONS = 0.2, 2.5, 6
SLICES_A_STACK = 6


@dataclass(frozen=True)
class Slice:
    subject: str
    clean: Pixels
    seed: int

    def scanned(self, protocol: Protocol, change: Pixels | float = 0) -> "Case":
        """The noise is the same whatever `change` is added to the anatomy."""
        head = body_mask(self.clean)
        scan = simulate((self.clean + change).astype(np.float32), protocol, self.seed)
        level = float(scan.level[head].mean())
        return Case(self.subject, scan.noisy, scan.signal, head, level, scan.floor)


@dataclass(frozen=True)
class Case:
    subject: str
    noisy: Pixels
    truth: Pixels
    head: Mask
    sigma: float
    """The true noise, which the classical peers are told and the networks are not."""
    floor: float

    def psnr(self, image: Pixels) -> float:
        return metrics.psnr(image, self.truth, self.head)


Method = Callable[[Case], Pixels]


def parse_noise(name: str) -> Protocol:
    kind, _, sigma = name.partition(":")
    try:
        return replace(KINDS[kind], sigma=float(sigma))
    except (KeyError, ValueError):
        detail = f"Noise is written like rician:0.1, with one of {', '.join(KINDS)}."
        raise RequestCode.INVALID_REQUEST.error(detail) from None


def central(pixels: Pixels, count: int) -> slice:
    """The run of `count` slices around the one with the most tissue."""
    fullest = int(tissue(normalised(pixels)).sum((1, 2)).argmax())
    first = min(max(fullest - count // 2, 0), max(len(pixels) - count, 0))
    return slice(first, first + count)


def scanned(stack: CleanStack, change: Pixels | float = 0, seed: int = 0) -> Case:
    """A stack with bright tissue at 1, under Rician noise that is the same for any `change`."""
    head = np.stack([body_mask(image) for image in stack.pixels])
    truth = (stack.pixels + change).astype(np.float32)
    scan = simulate(truth, RICIAN, seed)
    return Case(stack.subject, scan.noisy, truth, head, float(RICIAN.sigma), scan.floor)


def at_unit_peak(stack: CleanStack) -> CleanStack:
    return replace(stack, pixels=stack.pixels / np.float32(peak(stack.pixels)))


def slices_of(stacks: Iterable[CleanStack]) -> list[Slice]:
    """A few from the fuller half of each stack."""
    slices: list[Slice] = []
    for stack in stacks:
        half = stack.pixels[central(stack.pixels, max(len(stack.pixels) // 2, 1))]
        for image in half[:: -(-len(half) // SLICES_A_STACK)]:
            slices.append(Slice(stack.subject, normalised(image), len(slices)))
    return slices


def small_lesions(clean: Pixels, seed: int) -> Mask:
    """Discs of five pixels across, in even tissue deep inside the head."""
    deep = ndimage.distance_transform_edt(body_mask(clean))
    spread = ndimage.maximum_filter(clean, 9) - ndimage.minimum_filter(clean, 9)
    inside = deep >= 0.3 * deep.max()
    even = inside & (spread <= np.percentile(spread[inside], 20))
    centres = np.zeros(clean.shape, bool)
    centres[*np.random.default_rng(seed).permutation(np.argwhere(even))[:LESIONS].T] = True
    return np.asarray(ndimage.distance_transform_edt(~centres) <= LESION_RADIUS)


def painted(lesions: Mask) -> Pixels:
    return lesions.astype(np.float32) * np.float32(LESION_CONTRAST)


def shown(ill: Pixels, healthy: Pixels, lesions: Mask) -> float:
    """The percentage of the lesions' contrast by which two results differ."""
    return float(100 * (ill - healthy)[lesions].mean() / LESION_CONTRAST)
