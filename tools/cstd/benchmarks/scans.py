"""The images that are timed: the demo's template, with fresh noise each time."""

from functools import cache

import numpy as np
from PIL import Image

from cstd.evaluation.demo import template
from cstd.simulation.files import as_dicom, as_dicom_series
from cstd.simulation.scanner import Protocol, simulate
from cstd_denoising.formats.containers import Member
from cstd_denoising.imaging.intensity import Pixels

SERIES = 48
FIRST_LEVEL = 50
_template, _rng = cache(template), np.random.default_rng()


def clean(count: int, side: int = 256) -> Pixels:
    slices = _template()[FIRST_LEVEL : FIRST_LEVEL + count]
    return np.stack([np.asarray(Image.fromarray(s).resize((side, side))) for s in slices]).clip(0)


def noisy(count: int, side: int = 256) -> Pixels:
    return simulate(clean(count, side), Protocol(0.08), int(_rng.integers(1 << 31))).noisy


def single_files(count: int, side: int = 256) -> list[bytes]:
    return [as_dicom(image, "BENCH") for image in noisy(count, side)]


def series(images: Pixels, patient: str = "BENCH", spacing: float = 1) -> list[Member]:
    files = as_dicom_series(images, patient, spacing)
    return [Member(f"{n}.dcm", content.__bytes__) for n, content in enumerate(files)]
