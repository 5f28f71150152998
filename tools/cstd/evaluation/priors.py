"""What the patient's other exam adds, and what it does to a change between the two. By the API."""

import numpy as np

from cstd.client import Client
from cstd.evaluation import requests
from cstd.evaluation.cases import at_unit_peak, central, painted, scanned, shown, small_lesions
from cstd.evaluation.requests import Answer, Volume
from cstd.evaluation.results import Results
from cstd.training.prepare import CleanStack
from cstd_denoising.imaging.intensity import Pixels
from cstd_denoising.imaging.masks import Mask

PRIORS = "A prior exam, at Rician 0.10"
USED = "the prior was used (1 or 0)"
GAIN, NOISY_GAIN = "the prior adds (dB)", "an equally noisy prior adds (dB)"
NEW = "a new lesion keeps (% of what it keeps with no prior)"
GONE = "a lesion that has gone shows (%)"
GONE_FROM_TWIN = "the same, where the prior is otherwise the truth (%)"
MIRRORED = "a mirrored prior, like a stranger's, adds (dB)"
SHUFFLED = "a prior that cannot be matched adds (dB)"
BLOCKS = 8  # A side, when a prior is shuffled.


def try_prior(results: Results, client: Client, exam: CleanStack, prior: CleanStack) -> None:
    """Both are clean, and each has its own geometry."""
    exam, prior = at_unit_peak(exam), at_unit_peak(prior)
    case, new, gone = scanned(exam), _lesions(exam.pixels), _lesions(prior.pixels)

    def answer(noisy: Pixels, other: Pixels | None, grid: CleanStack = prior) -> Answer:
        others = {} if other is None else {"prior": Volume(other, grid.affine)}
        return requests.denoised(client, Volume(noisy, exam.affine), others=others)

    alone, (helped, entry) = answer(case.noisy, None).pixels, answer(case.noisy, prior.pixels)
    altered = {
        NOISY_GAIN: scanned(prior, seed=1).noisy,
        MIRRORED: prior.pixels[..., ::-1],
        SHUFFLED: _shuffled(prior.pixels),
    }
    outputs = {GAIN: helped} | {row: answer(case.noisy, p).pixels for row, p in altered.items()}
    ill = scanned(exam, painted(new)).noisy
    kept = shown(answer(ill, prior.pixels).pixels, helped, new)
    # Only the service knows where the prior's lesions land, so all that it adds is summed.
    added = (answer(case.noisy, prior.pixels + painted(gone)).pixels - helped)[case.head].sum()
    twins = (answer(case.noisy, p, exam).pixels for p in (exam.pixels + painted(new), exam.pixels))
    scores = {
        USED: float(entry.prior == "used"),
        "no prior (dB)": case.psnr(alone),
        **{row: case.psnr(output) - case.psnr(alone) for row, output in outputs.items()},
        NEW: 100 * kept / shown(answer(ill, None).pixels, alone, new),
        GONE: 100 * added * _voxel_volume(exam) / (painted(gone).sum() * _voxel_volume(prior)),
        GONE_FROM_TWIN: shown(next(twins), next(twins), new),
    }
    for row, score in scores.items():
        results.add(PRIORS, row, exam.name, exam.subject, float(score))


def _lesions(volume: Pixels) -> Mask:
    """In the fullest third of the slices, which the other exam is sure to cover."""
    lesions = np.zeros(volume.shape, bool)
    for n in range(len(volume))[central(volume, max(len(volume) // 3, 1))]:
        lesions[n] = small_lesions(volume[n], n)
    return lesions


def _shuffled(volume: Pixels) -> Pixels:
    """The same contrast and texture, in blocks that no movement of a patient could put back."""
    rng = np.random.default_rng(0)
    for axis in (1, 2):
        strips = np.array_split(np.arange(volume.shape[axis]), BLOCKS)
        volume = volume.take(np.concatenate([strips[n] for n in rng.permutation(BLOCKS)]), axis)
    return volume


def _voxel_volume(stack: CleanStack) -> float:
    return float(abs(np.linalg.det(stack.affine)))
