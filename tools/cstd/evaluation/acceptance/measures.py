"""The four measures. Each is a ratio of two sums, which are kept by tile to give an interval."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from skimage.measure import block_reduce

from cstd.evaluation.acceptance.trials import Trial, lifted
from cstd_denoising.imaging.intensity import Pixels
from cstd_denoising.imaging.masks import Mask

TILE = 16  # Pixels. Noise is correlated over a few, so tiles are nearly independent.
MOST_WORTH = 100

Denoiser = Callable[[Pixels], Pixels]
Tiles = NDArray[np.float64]
"""(2, tiles): the numerator's and the denominator's sums."""


class Score(NamedTuple):
    value: float
    low: float
    high: float
    """The ends of the 95% interval, which are infinite where it rests on one tile."""


class Denoised(NamedTuple):
    plain: Pixels
    with_lesions: Pixels

    @classmethod
    def of(cls, trial: Trial, denoise: Denoiser) -> "Denoised":
        return cls(denoise(trial.source), denoise(trial.source + trial.lesions))


class Sums(NamedTuple):
    error: Tiles
    shift: Tiles
    raw_shift: Tiles
    sharpness: Tiles
    lasting_lesions: Tiles
    late_lesions: Tiles

    @classmethod
    def of(cls, trial: Trial, denoised: Denoised) -> "Sums":
        source, judge, tissue = trial.source, trial.judge, trial.tissue
        floor = trial.floor_taken_from(denoised.plain)
        result, ill = (lifted(image, floor) for image in denoised)
        # Each volume of a series counts alike, or the brightest would decide.
        variance, mean = (
            a.mean((1, 2, 3), where=tissue, keepdims=True) for a in (trial.noise.variance, source)
        )
        variance, mean = np.where(variance > 0, variance, np.inf), np.where(mean, mean, np.inf)
        judges_noise = trial.noise.variance / trial.judges

        def error(image: Pixels) -> Pixels:
            return np.asarray(((image - judge) ** 2 - judges_noise) / variance)

        def steepness(image: Pixels) -> Pixels:
            """Along the judge's edges. Noise that the judge does not share averages out."""
            steps = (_steps(image, axis) * _steps(judge, axis) for axis in (2, 3))
            return np.asarray(sum(steps) / variance)

        def contrast(painted: Mask) -> Tiles:
            return _by_tile(painted.max(0), (ill - result) * painted, trial.lesions)

        painted = trial.lesions > 0
        return cls(
            _by_tile(tissue, error(result), error(source)),
            _by_tile(tissue, (result - source) / mean, source / mean),
            _by_tile(tissue, (denoised.plain - source) / mean, source / mean),
            _by_tile(trial.edges, steepness(result), steepness(source)),
            contrast(painted & painted[0]),
            contrast(painted & ~painted[0]),
        )


@dataclass(frozen=True)
class Scores:
    worth: Score
    """How many averages give the error that the result has."""
    shift: Score
    """Of the tissue's mean, in percent, beyond what removing the magnitude floor explains."""
    raw_shift: Score
    sharpness: Score
    """The percentage of their steepness that edges keep."""
    lesions: Score
    """The percentage of their contrast that painted lesions keep: in a series, the worse kind."""

    @classmethod
    def of(cls, trials: Sequence[Sums], misfit: float) -> "Scores":
        total = Sums(*(np.sum(tiles, 0) for tiles in zip(*trials, strict=True)))
        error, *percentages, lasting, late = map(_ratio, total)
        percentages.append(min(lasting, late) if total.late_lesions.any() else lasting)
        # No denoiser can remove what moved, so at best the error left is this much smaller.
        least = min(error.low, (error.low - misfit) / (1 - misfit))
        worth = (1 / max(share, 1 / MOST_WORTH) for share in (error.value, error.high, least))
        return cls(Score(*worth), *(Score(*(100 * end for end in p)) for p in percentages))

    def labelled(self) -> dict[str, Score]:
        return {
            "averages' worth": self.worth,
            "shift of the mean (%)": self.shift,
            "the same, with the floor (%)": self.raw_shift,
            "sharpness (%)": self.sharpness,
            "painted lesions keep (%)": self.lesions,
        }


def _steps(image: Pixels, axis: int) -> Pixels:
    return np.diff(image, axis=axis, append=image.take([-1], axis))


def _by_tile(mask: Mask, *terms: NDArray[np.floating]) -> Tiles:
    sums = (block_reduce(term.sum(0, np.float64) * mask, (1, TILE, TILE)) for term in terms)
    return np.stack([tiles.ravel() for tiles in sums])


def _ratio(tiles: Tiles) -> Score:
    above, below = tiles[:, tiles[1] != 0]
    value = float(above.sum() / below.sum()) if below.sum() else 0
    if len(below) < 2 or below.sum() <= 0:
        return Score(value, -np.inf, np.inf)
    spread = stats.sem(above - value * below) / below.mean()
    half_width = float(stats.t.ppf(0.975, len(below) - 1) * spread)
    return Score(value, value - half_width, value + half_width)
