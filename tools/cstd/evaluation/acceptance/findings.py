"""Runs the trials, and gathers what they found."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from cstd.evaluation.acceptance.alignment import find_shifts
from cstd.evaluation.acceptance.measures import Denoised, Denoiser, Scores, Sums
from cstd.evaluation.acceptance.pictures import Picture, pictures_of
from cstd.evaluation.acceptance.trials import Trial
from cstd.evaluation.acceptance.verdict import Thresholds, Verdict
from cstd_denoising.imaging.intensity import Pixels

Denoisers = Callable[[Trial], Mapping[str, Denoiser]]
"""By name. The first is on trial, and the rest stand beside it."""


@dataclass(frozen=True)
class Conditions:
    """What the repetitions say about themselves. `Trial` and `Noise` explain each."""

    repetitions: int
    snr: float
    drift: float
    motion: float
    misfit: float
    floor: float
    floor_is_measured: bool

    @classmethod
    def of(cls, trial: Trial) -> "Conditions":
        snr = float(np.median(trial.judge[:, trial.tissue])) / (trial.sigma or np.nan)
        noise = trial.noise.misfit, trial.noise.floor, trial.noise.floor_is_measured
        return cls(trial.judges + 1, snr, trial.drift, trial.motion, *noise)


@dataclass(frozen=True)
class Findings:
    conditions: Conditions
    scores: dict[str, Scores]
    worths: dict[str, list[float]]
    """Of each repetition."""
    verdict: Verdict
    pictures: dict[str, list[Picture]]


def run_trials(scans: Pixels, denoisers: Denoisers, thresholds: Thresholds) -> Findings:
    """Each of (repetitions, volumes, slices, H, W) is denoised, and judged by the others."""
    shifts, pictures = find_shifts(scans), {}
    sums: dict[str, list[Sums]] = defaultdict(list)
    for n in range(len(scans)):
        trial = Trial.of(scans, shifts, n)
        if n == 0:
            conditions = Conditions.of(trial)
        for name, denoise in denoisers(trial).items():
            denoised = Denoised.of(trial, denoise)
            sums[name].append(Sums.of(trial, denoised))
            if n == 0:
                pictures[name] = pictures_of(trial, denoised)
    scores = {name: Scores.of(each, conditions.misfit) for name, each in sums.items()}
    worths = {name: [Scores.of([s], 0).worth.value for s in each] for name, each in sums.items()}
    verdict = Verdict.of(next(iter(scores.values())), thresholds, conditions.misfit)
    return Findings(conditions, scores, worths, verdict, pictures)
