"""The test as a site runs it: its files through its service, with the peers beside it."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from cstd.client import Client
from cstd.evaluation import peers
from cstd.evaluation.acceptance.findings import Findings, run_trials
from cstd.evaluation.acceptance.measures import Denoiser
from cstd.evaluation.acceptance.repetitions import Repetition
from cstd.evaluation.acceptance.trials import Trial
from cstd.evaluation.acceptance.verdict import Thresholds
from cstd.evaluation.requests import Volume, denoised
from cstd_denoising.imaging.intensity import Pixels
from cstd_denoising.options import Options
from cstd_denoising.reports import Entry

CSTD = "CSTD"
BLEND = 0.7
MOST_REPETITIONS = 6  # More would add time and drift, and hardly any precision.
DWIDENOISE_WINDOW = 5


@dataclass
class SiteTest:
    client: Client
    given: list[Repetition]
    options: Options
    with_bm3d: bool = False
    entries: list[Entry] = field(default_factory=list)
    """What the service reported about each request."""

    @property
    def used(self) -> list[Repetition]:
        """The last ones, since a series takes a few volumes to reach its steady state."""
        return self.given[-MOST_REPETITIONS:]

    def run(self, thresholds: Thresholds) -> Findings:
        scans = np.stack([repetition.pixels for repetition in self.used])
        return run_trials(scans, self._denoisers, thresholds)

    def _denoisers(self, trial: Trial) -> dict[str, Denoiser]:
        denoisers: dict[str, Denoiser] = {CSTD: partial(self._served, self.options.strength)}
        if self.options.strength > BLEND:
            denoisers[f"{CSTD}, strength {BLEND}"] = partial(self._served, BLEND)
        if self.with_bm3d:
            denoisers["BM3D"] = partial(peers.bm3d, sigma=trial.sigma)
        if peers.has_dwidenoise() and min(trial.source.shape) >= DWIDENOISE_WINDOW:
            denoisers[peers.DWIDENOISE] = peers.dwidenoise
        return denoisers

    def _served(self, strength: float, scan: Pixels) -> Pixels:
        """The request carries what the service would have read from the headers."""
        first = self.used[0]
        told = {"strength": strength, "subject": first.subject}
        if first.is_diffusion and self.options.series == "auto":
            told["series"] = "diffusion"
        affine = None if first.voxel is None else np.diag([*first.voxel, 1])
        volume = Volume(scan if len(scan) > 1 else scan[0], affine)
        answer = denoised(self.client, volume, self.options.model_copy(update=told))
        self.entries.append(answer.entry)
        return answer.pixels.reshape(scan.shape)
