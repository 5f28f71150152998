"""What training makes small."""

from torch import Tensor, cdist, nn
from torch.nn import functional as F

from cstd.training.examples import Example
from cstd_denoising.network.noise import Noise

NEGLIGIBLE_ERROR = 0.006  # About the noise that "clean" scans have themselves.
NEGLIGIBLE_SHARE = 0.3  # Of the level, if that is less. Else quiet scans would teach nothing.
NEGLIGIBLE_LEVEL = 0.002
# An estimate that is too high removes anatomy, and one that is too low only leaves some noise.
LEVEL_TOO_HIGH, FLOOR_TOO_HIGH = 1.4, 2.5
MATCHED_EVERY = 5  # A sample of the examples and of their positions is enough.


def log_squared_error(output: Tensor, batch: Example) -> Tensor:
    """Minus the mean PSNR, up to constants, so that every noise level counts alike."""
    errors = (batch.weight * (output - batch.truth).square()).mean((1, 2, 3))
    negligible = (NEGLIGIBLE_SHARE * batch.told.level.mean((1, 2, 3))).clamp(max=NEGLIGIBLE_ERROR)
    return (errors + negligible.square()).log().mean()


def absolute_error(output: Tensor, batch: Example) -> Tensor:
    return (output - batch.truth).abs().mean()


def estimation_error(estimate: Noise, batch: Example) -> Tensor:
    truth = batch.evident
    ratio = (estimate.level + NEGLIGIBLE_LEVEL) / (truth.level + NEGLIGIBLE_LEVEL)
    counts = batch.body + 0.15 * (batch.weight > 0) + 0.02
    counts = counts / counts.mean((2, 3), keepdim=True)
    level = _lopsided(ratio.log(), LEVEL_TOO_HIGH) * counts
    # The kind of noise cannot be told, and does not matter, where there is hardly any.
    visible = (truth.level.mean((2, 3), keepdim=True) / 0.02).clamp(max=1)
    apart = estimate.floor.log1p() - truth.floor.log1p()
    floor = _lopsided(apart, FLOOR_TOO_HIGH) * visible
    # What is taken out of tissue is their product, in which the two errors should cancel.
    product = _lopsided(ratio.log() + 1.4 * apart, LEVEL_TOO_HIGH) * counts * visible
    correlation = (estimate.correlation - truth.correlation).abs() * visible
    return (
        2 * level.mean()
        + 0.5 * floor.mean()
        + 0.7 * (product * (truth.floor > 0)).mean()
        + 4 * correlation.mean()
    )


def matching_error(extractor: nn.Module, batch: Example) -> Tensor:
    """Teaches an extractor without ImageNet weights to match what is alike beneath the noise.

    The hard argmax passes no gradient, so the image's error alone cannot.
    """
    truth = batch.truth[::MATCHED_EVERY]
    noisy, moved = truth.lerp(batch.noisy[::MATCHED_EVERY], 0.4), truth.roll((1, 2), (2, 3))
    query, keys = (F.normalize(extractor(image).flatten(2), dim=1).mT for image in (noisy, moved))
    patches, candidates = (F.unfold(image, 12, padding=4, stride=4).mT for image in (truth, moved))
    wanted = (-16 * (cdist(patches[:, ::MATCHED_EVERY], candidates) + 0.2).log()).softmax(-1)
    scores = 30 * query[:, ::MATCHED_EVERY] @ keys.mT
    return 0.05 * F.cross_entropy(scores.flatten(0, 1), wanted.flatten(0, 1))


def _lopsided(error: Tensor, too_high: float) -> Tensor:
    return (too_high * error).maximum(-error)
