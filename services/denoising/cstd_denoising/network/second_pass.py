"""Fuses a first estimate with an image of the same anatomy that has been laid over it.

That image, the overlay, is a library reference that matches or the patient's prior exam.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cstd_denoising.network.extractor import SlimExtractor
from cstd_denoising.network.fusion import Fusion
from cstd_denoising.network.noise import Noise
from cstd_denoising.network.planes import (
    IMAGE_PLANES,
    LEAST_LEVEL,
    compressed,
    guided_filter,
    image_planes,
    local_mean,
    stacked,
)
from cstd_denoising.network.presets import SECOND_PASS
from cstd_denoising.network.unet import EXCITE_TILE, UNet

CELL = 8  # Pixels a side. One fit spans about 4×4 cells.
OVERLAY_PLANES = 8
SMOOTHED_NOISE = 19 / 81  # What two local means leave of white noise.
CHANCE, CERTAIN = 3.5, 5.5  # Standard errors.
AROUND = 5  # Pixels a side.
BLENDED = 2  # The first planes, of which the network can take a share as they are.


class Overlay(NamedTuple):
    images: Tensor
    """(B, 3, H, W): at the slice itself, and a step below and above it, in any intensity scale."""
    covered: Tensor
    """(B, 1, H, W): 1 where it has anything to show."""


class Comparison(NamedTuple):
    fitted: Tensor
    """(B, 1, H, W): the overlay in the slice's own contrast, shading and sharpness."""
    attention: Tensor
    """S, (B, 1, H/4, W/4): near 1 where that differs from the first estimate by less than noise."""
    changed: Tensor
    """(B, 1, H, W): 1 around where the source differs from it by more than noise can.

    That is where a lesion has come or gone, and the first estimate is to be kept. The network is
    taught to see it too, but this rule does not depend on how well it has learned.
    """


class SecondPass(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        width = SECOND_PASS.widths[0]
        self.extractor = SlimExtractor()
        self.features = nn.Conv2d(IMAGE_PLANES, width, 3, padding=1)
        self.textures = nn.Conv2d(OVERLAY_PLANES, width, 3, padding=1)
        self.fusion = Fusion(width, width, kernel=1, tile=EXCITE_TILE)
        self.fusion.conv.reset_parameters()
        self.unet = UNet(1 + BLENDED, SECOND_PASS)

    def forward(
        self, noisy: Tensor, first: Tensor, noise: Noise, overlay: Overlay, comparison: Comparison
    ) -> Tensor:
        """(B, 1, H, W) to the same."""
        level, (fitted, attention, _) = noise.level + LEAST_LEVEL, comparison
        with torch.autocast(noisy.device.type, enabled=False):
            residual = noisy - noise.mean_magnitude(first)
            closer = guided_filter(first + residual, fitted, level, CELL // 2)
            details = (overlay.images - local_mean(overlay.images)).split(1, 1)
            differences = [image - first for image in (fitted, closer)]
            planes = [compressed(plane / level) for plane in (*differences, residual, *details)]
            gain = local_mean(first) - local_mean(overlay.images[:, :1])
        shown = stacked(*planes, compressed(gain / level), 2 * overlay.covered - 1)
        features = self.features(image_planes(first, noise))
        fused = self.fusion(features, self.textures(shown), attention)
        own, *shares = self.unet(fused, None, None).float().split(1, 1)
        for share, plane in zip(shares, planes, strict=False):
            own = own + share * plane
        result: Tensor = first + noise.level * overlay.covered * own
        return result


def compare(noisy: Tensor, first: Tensor, noise: Noise, overlay: Overlay) -> Comparison:
    target = first + noisy - noise.mean_magnitude(first)
    level = F.avg_pool2d(noise.level, 4) + LEAST_LEVEL
    overlay = overlay._replace(covered=overlay.covered * (noisy != 0))  # Not what is cut out.
    fitted = _fitted(target, overlay, F.avg_pool2d(level, CELL // 4))
    changed = _changed(target - fitted, noise)
    misfit = local_mean(F.avg_pool2d((fitted - first).square(), 4)) / level.square()
    return Comparison(fitted, F.avg_pool2d(overlay.covered, 4) / (1 + misfit / 2), changed)


def _changed(difference: Tensor, noise: Noise) -> Tensor:
    error = SMOOTHED_NOISE * noise.widening
    errors = local_mean(local_mean(difference)).abs() / (error * (noise.level + LEAST_LEVEL))
    sure = ((errors - CHANCE) / (CERTAIN - CHANCE)).clamp(0, 1)
    return local_mean(F.max_pool2d(sure, AROUND, 1, AROUND // 2))


def _fitted(target: Tensor, overlay: Overlay, level: Tensor) -> Tensor:
    """Local least squares. Its terms can scale, shift and sharpen the overlay, in 3-D.

    Convolutions learn such products slowly. `level` has one value for each cell.
    """
    middle, below, above = overlay.images.split(1, 1)
    slopes = torch.gradient(middle, dim=(2, 3))
    terms = [middle, below - middle, above - middle, *slopes, middle - local_mean(middle)]
    values = torch.cat([torch.ones_like(middle), *terms, target], 1)
    (batch, count), (rows, columns) = values.shape[:2], level.shape[2:]
    cells = (values * overlay.covered).reshape(batch, count, rows, CELL, columns, CELL)
    cells = cells.permute(0, 2, 4, 1, 3, 5).flatten(4)
    moments = (cells @ cells.mT).flatten(3).permute(0, 3, 1, 2)
    moments = local_mean(local_mean(moments)).permute(0, 2, 3, 1).unflatten(3, (count, count))
    # Where the overlay is flat, the noise would choose the terms' weights.
    restraint = values.new_tensor([0, 0.1, 1, 1, 0.5, 0.5, 0.3]) * level[:, 0, :, :, None].square()
    normal = moments[..., :-1, :-1] + torch.diag_embed(restraint + 1e-3)
    weights = torch.linalg.solve_ex(normal, moments[..., :-1, -1]).result.permute(0, 3, 1, 2)
    smooth = F.interpolate(weights.contiguous(), target.shape[2:], mode="bilinear")
    return torch.lerp(target, (smooth * values[:, :-1]).sum(1, keepdim=True), overlay.covered)
