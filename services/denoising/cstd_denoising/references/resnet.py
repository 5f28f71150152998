"""ResNet50 (He et al. 2016) for inference, from torchvision's weights.

At 64 pixels, torchvision's own module spends half of its time laying its kernels out anew, and to
import it takes a third of the service's start.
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
        self._kernel: Tensor
        self._kernel, self._bias = fuse_conv_bn_weights(
            weights[f"{conv}.weight"], None, mean, variance, 1e-5, gain, shift
        )
        self._padding, self._stride = [self._kernel.shape[2] // 2] * 2, [stride] * 2

    def __call__(self, x: Tensor) -> Tensor:
        if x.is_cuda or not torch.backends.mkldnn.is_available():
            return F.conv2d(x, self._kernel, self._bias, self._stride, self._padding)
        onednn, layout = torch.ops.mkldnn, (self._padding, self._stride, [1, 1], 1)
        if not self._kernel.is_mkldnn:
            self._kernel = onednn._reorder_convolution_weight(self._kernel, *layout, x.shape)
        y: Tensor = onednn._convolution_pointwise(
            x, self._kernel, self._bias, *layout, "none", [], ""
        )
        return y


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
    """Its kernels stay in the layout that suits the first input, so keep to that size."""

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
