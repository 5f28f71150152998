"""ResNet50 (He et al. 2016) for inference, from torchvision's weights.

To import torchvision would take a third of the service's start.
"""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_weights

Weights = Mapping[str, Tensor]
BLOCKS = (3, 4, 6, 3)


class Convolution:
    """With its batch norm folded in."""

    def __init__(self, weights: Weights, conv: str, norm: str, stride: int = 1) -> None:
        mean, variance, gain, shift = (
            weights[f"{norm}.{key}"] for key in ("running_mean", "running_var", "weight", "bias")
        )
        kernel, self._bias = fuse_conv_bn_weights(
            weights[f"{conv}.weight"], None, mean, variance, 1e-5, gain, shift
        )
        self._kernel, self._stride = kernel.contiguous(memory_format=torch.channels_last), stride

    def __call__(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self._kernel, self._bias, self._stride, self._kernel.shape[2] // 2)


class Bottleneck:
    def __init__(self, weights: Weights, name: str, stride: int) -> None:
        self._narrow, self._middle, self._widen = (
            Convolution(weights, f"{name}.conv{n}", f"{name}.bn{n}", stride if n == 2 else 1)
            for n in (1, 2, 3)
        )
        self._shortcut = None
        if f"{name}.downsample.0.weight" in weights:
            self._shortcut = Convolution(
                weights, f"{name}.downsample.0", f"{name}.downsample.1", stride
            )

    def __call__(self, x: Tensor) -> Tensor:
        change = self._widen(self._middle(self._narrow(x).relu_()).relu_())
        return change.add_(self._shortcut(x) if self._shortcut else x).relu_()


class ResNet50:
    def __init__(self, weights: Weights) -> None:
        self._stem = Convolution(weights, "conv1", "bn1", stride=2)
        self._blocks = [
            Bottleneck(weights, f"layer{stage}.{n}", stride=2 if stage > 1 and n == 0 else 1)
            for stage, count in enumerate(BLOCKS, 1)
            for n in range(count)
        ]

    def __call__(self, images: Tensor) -> Tensor:
        """(B, 3, H, W), channels last, to (B, 2048)."""
        x = F.max_pool2d(self._stem(images).relu_(), 3, stride=2, padding=1)
        for block in self._blocks:
            x = block(x)
        return x.mean((2, 3))
