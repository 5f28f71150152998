"""What training makes small."""

from torch import Tensor, cdist
from torch.nn import functional as F

from cstd.training.examples import Example
from cstd_denoising.network.cstd import Cstd
from cstd_denoising.network.denoiser import References
from cstd_denoising.network.noise import Noise

NEGLIGIBLE_ERROR = 0.008  # About the noise that "clean" scans have themselves.
NEGLIGIBLE_LEVEL = 0.005
MATCHED_EXAMPLES, MATCHED_EVERY = 2, 5  # A sample of the positions is enough.


def log_squared_error(output: Tensor, batch: Example) -> Tensor:
    """Minus the mean PSNR, up to constants, so that every noise level counts alike."""
    errors = (batch.weight * (output - batch.truth).square()).mean((1, 2, 3))
    return (errors + NEGLIGIBLE_ERROR**2).log().mean()


def absolute_error(output: Tensor, batch: Example) -> Tensor:
    return (output - batch.truth).abs().mean()


def estimation_error(estimate: Noise, batch: Example) -> Tensor:
    truth = batch.noise
    ratio = (estimate.level + NEGLIGIBLE_LEVEL) / (truth.level + NEGLIGIBLE_LEVEL)
    level = ratio.log().abs() * (batch.head + 0.15)
    # The kind of noise cannot be told, and does not matter, where there is hardly any.
    visible = (truth.level.mean((2, 3), keepdim=True) / 0.03).clamp(max=1)
    floor = (estimate.floor.log1p() - truth.floor.log1p()).abs() * visible
    correlation = (estimate.correlation - truth.correlation).abs() * visible
    return 2 * level.mean() + floor.mean() + 4 * correlation.mean()


def matching_error(model: Cstd, batch: Example, references: References) -> Tensor:
    """Teaches an extractor without ImageNet weights to match what is alike beneath the noise.

    The hard argmax passes no gradient, so the image's error alone cannot.
    """
    some = slice(MATCHED_EXAMPLES)
    query, keys = (
        F.normalize(model.extractor(image[some])[-1].flatten(2), dim=1).mT
        for image in (batch.noisy, references.noisy[:, 0])
    )
    truth, candidates = (
        F.unfold(image[some], 12, padding=4, stride=4).mT
        for image in (batch.truth, references.clean[:, 0])
    )
    distances = cdist(truth[:, ::MATCHED_EVERY], candidates)
    wanted = (-16 * (distances + 0.2).log()).softmax(-1)
    scores = 30 * query[:, ::MATCHED_EVERY] @ keys.mT
    return 0.05 * F.cross_entropy(scores.flatten(0, 1), wanted.flatten(0, 1))
