"""ResNet50 vectors, by which references are retrieved."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load
from torch.nn import functional as F

from cstd_denoising.imaging.intensity import Pixels, normalised
from cstd_denoising.network.extractor import imagenet_input
from cstd_denoising.references.resnet import ResNet50

SIDE = 64  # Shrinking averages the noise away, so a noisy query finds better hits than at 224.
BATCH = 32


class Embedder:
    def __init__(self, weights: Path, device: torch.device) -> None:
        content = weights.read_bytes()
        self.id = f"resnet50-{SIDE}-{hashlib.sha256(content).hexdigest()[:12]}"
        self._network = ResNet50({key: value.to(device) for key, value in load(content).items()})
        self._device = device
        self([np.ones((SIDE, SIDE), np.float32)])  # Lays the kernels out for one slice alone.

    @torch.inference_mode()
    def __call__(self, images: Sequence[Pixels]) -> Pixels:
        """Slices of any size and scale to unit vectors, (len(images), 2048)."""
        small = torch.cat([_thumbnail(image) for image in images])
        vectors = [self._network(imagenet_input(b.to(self._device))) for b in small.split(BATCH)]
        return np.asarray(F.normalize(torch.cat(vectors)).cpu())


def _thumbnail(image: Pixels) -> torch.Tensor:
    rows, columns = image.shape
    tall, wide = max(columns - rows, 0), max(rows - columns, 0)
    margins = (wide // 2, wide - wide // 2, tall // 2, tall - tall // 2)
    square = F.pad(torch.from_numpy(normalised(image)), margins)[None, None]
    return F.interpolate(square, SIDE, mode="bilinear", antialias=True).clamp(0, 1)
