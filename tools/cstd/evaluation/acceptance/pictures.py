"""What a reader should see of one trial."""

import base64
import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from cstd.evaluation.acceptance.measures import Denoised
from cstd.evaluation.acceptance.trials import Trial
from cstd.evaluation.panels import WHITE
from cstd_denoising.imaging.intensity import Pixels, peak

DIFFERENCE_SIGMAS = 3  # From mid-grey to black or white.


class Picture(NamedTuple):
    caption: str
    url: str


def pictures_of(trial: Trial, denoised: Denoised) -> list[Picture]:
    """The fullest slice with lesions; of a series, the darkest volume that has all of them."""
    halfway = len(trial.source) // 2
    volume = halfway + int(trial.source[halfway:, trial.tissue].mean(1).argmin())
    at = volume, int((trial.tissue.sum((1, 2)) * trial.lesions.any((0, 2, 3))).argmax())
    source, judge, result = trial.source[at], trial.judge[at], denoised.plain[at]
    white, grey = WHITE * peak(judge), 2 * DIFFERENCE_SIGMAS * trial.sigma or 1
    unexplained = (source - judge) / np.sqrt(1 + 1 / trial.judges)
    panels = {
        "The first repetition": source / white,
        "Denoised": result / white,
        "The mean of the other repetitions": judge / white,
        "What was removed. Anatomy here is harm": 0.5 + (source - result) / grey,
        "With painted lesions": (source + trial.lesions[at]) / white,
        "With painted lesions, denoised": denoised.with_lesions[at] / white,
        "What is left of the lesions": 0.5 + (denoised.with_lesions[at] - result) / grey,
        "The first minus the others. Anatomy here is motion": 0.5 + unexplained / grey,
    }
    return [Picture(caption, _data_url(pixels)) for caption, pixels in panels.items()]


def _data_url(pixels: Pixels) -> str:
    file = io.BytesIO()
    Image.fromarray((255 * pixels.clip(0, 1)).round().astype(np.uint8)).save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
