"""Tells from the values alone that slices are no MR magnitudes, in the cases where that is plain.

Each test asks for several signs at once, since to pass over a magnitude image is the worse error.
"""

from typing import Literal

import numpy as np

from cstd_denoising.imaging.intensity import Pixels

Content = Literal["phase", "labels", "CT", "an ADC map"]
# A full turn in radians, milliradians and degrees, and as scanners store it.
TURNS = (
    *((-half, half) for half in (np.pi, 1000 * np.pi, 180, 2048, 4096)),
    *((0, whole) for whole in (2 * np.pi, 360, 4096)),
)
FEW_LABELS = 16


def other_than_magnitude(slices: Pixels) -> Content | None:
    """For (slices, rows, columns), with 0 where they were masked."""
    low, high = float(slices.min()), float(slices.max())
    if _is_phase(slices, low, high):
        return "phase"
    if low > -0.5 and high > 0.5 and _is_labels(slices):
        return "labels"
    if low < -950 and high > 300 and _is_ct(slices):
        return "CT"
    return "an ADC map" if 2e-3 < high < 1 and _is_adc(slices) else None


def _is_phase(slices: Pixels, low: float, high: float) -> bool:
    """It fills one turn, and jumps from one end of it to the other."""
    span = high - low
    if not any(abs(low - start) + abs(high - end) < 0.02 * span for start, end in TURNS):
        return False
    if abs(low + np.pi) + abs(high - np.pi) < 1e-3 * span:
        return True
    # The edge of a mask or of a clipped area is a jump too.
    inside = (slices != 0) & (slices > low) & (slices < high)
    first, second = _neighbours(np.where(inside, slices, np.nan))
    wraps = np.count_nonzero(np.abs(first - second) > 0.8 * span)
    counts, _ = np.histogram(slices[inside], 8, (low, high))
    return bool(wraps > 0.002 * counts.sum() and counts.min() > 0.01 * counts.sum())


def _is_labels(slices: Pixels) -> bool:
    """Whole numbers that were counted off, each of which fills flat regions."""
    labels = slices.round()
    first, second = _neighbours(labels)
    same = np.count_nonzero((first == second) & (first != 0))
    if same < 0.3 * np.count_nonzero(first) or np.abs(slices - labels).max() > 0.05:
        return False
    values = np.unique(labels)
    counted = values[-1] <= FEW_LABELS or 1 in np.diff(values) or values.tolist() == [0, 255]
    if len(values) < 2 or not counted:
        return False
    steps = np.abs(first - second)[(first != second) & (first != 0) & (second != 0)]
    if values[-1] > FEW_LABELS and np.count_nonzero(steps == 1) > 0.8 * len(steps):
        return False  # Smooth shading, without noise.
    if len(values) > FEW_LABELS:
        first, second = _neighbours(_without_repeats(labels))
    which = np.searchsorted(values, first)
    flat = np.bincount(which, first == second) / np.bincount(which).clip(min=1)
    return bool(np.median(flat[1:] if len(flat) > 1 else flat) > 0.5)


def _is_ct(slices: Pixels) -> bool:
    """In Hounsfield units: air near -1000 that is no mere filler, and soft tissue near 0."""
    air, body = slices[np.abs(slices + 1000) < 100], slices[(slices > -500) & (slices != 0)]
    if len(air) < 0.02 * slices.size or len(np.unique(air)) < 8:
        return False
    return bool(np.count_nonzero((body > -150) & (body < 100)) > 0.5 * len(body))


def _is_adc(slices: Pixels) -> bool:
    """Masked or fitted, with the diffusivities of tissue and of free water in mm²/s."""
    fitted = slices[slices > 0]
    if len(fitted) > 0.95 * slices.size:
        return False
    tissue, water = np.percentile(fitted, [50, 99])
    return bool(0.6e-3 < tissue < 1.2e-3 and 2.4e-3 < water < 4.5e-3)


def _neighbours(slices: Pixels) -> tuple[Pixels, Pixels]:
    """Each pair of pixels that lie side by side, or one above the other."""
    return (
        np.concatenate([slices[:, :-1], slices[:, :, :-1]], None),
        np.concatenate([slices[:, 1:], slices[:, :, 1:]], None),
    )


def _without_repeats(slices: Pixels) -> Pixels:
    """Undoes an enlargement by repeated pixels, which makes any image flat in patches."""
    for axis, others in ((1, (0, 2)), (2, (0, 1))):
        differs = np.diff(slices, axis=axis, prepend=-1).any(others)
        slices = slices.compress(differs, axis)
    return slices
