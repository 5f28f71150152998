"""ResNet50 vectors, by which references are retrieved."""

import hashlib
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval
from torchvision.models import resnet50

from cstd_denoising.intensity import Pixels, normalised
from cstd_denoising.network.extractor import imagenet_input

SIDE = 64  # Shrinking averages the noise away, so a noisy query finds better hits than at 224.
BATCH = 32


class Embedder:
    def __init__(self, weights: Path, device: torch.device) -> None:
        content = weights.read_bytes()
        self.id = f"resnet50-{SIDE}-{hashlib.sha256(content).hexdigest()[:12]}"
        with torch.device("meta"):
            network = resnet50()
        network.load_state_dict(load(content), assign=True)
        network.fc = nn.Identity()
        _fold_batch_norms(network.eval())
        self._network = network.to(device, memory_format=torch.channels_last)
        self._device = device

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


def _fold_batch_norms(network: nn.Module) -> None:
    for parent in list(network.modules()):
        for (name, conv), (next_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, next_name, nn.Identity())
