"""Narrows a model's convolutions to the numbers that its device is quickest in."""

import torch
from torch import Tensor, nn

from cstd_denoising.network.blocks import Gated

FULL_PRECISION = ("estimator.", "second_pass.extractor.")
ZERO = 128  # Of an unsigned byte.
LARGEST_WEIGHT = 63  # AVX2 adds two products in 16 bits, which larger weights would overflow.
PLAIN_OUTPUT = 1.0, 0, torch.float32, "none", (), ""  # No scale, zero or activation.


def narrow(model: nn.Module, device: torch.device, *, bfloat16: bool) -> None:
    """In place. It can no longer be trained or saved."""
    if bfloat16:
        for name, layer in model.named_modules():
            convolves = isinstance(layer, nn.Conv2d | nn.ConvTranspose2d)
            if convolves and not name.startswith(FULL_PRECISION):
                layer.bfloat16()  # Once, which autocast would do at each call.
    elif device.type == "cpu" and torch.cpu.get_capabilities().get("avx2"):
        for layer in list(model.modules()):
            if isinstance(layer, Gated) and isinstance(layer.around, nn.Conv2d):
                layer.add_module("around", EightBit(layer.around))


class EightBit(nn.Module):
    """A convolution through oneDNN's int8 kernels, for inputs whose RMS over the channels is 1.

    No value of such an input exceeds √channels. So nothing is clipped, and any weights can be
    converted without sample images.
    """

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        weight = conv.weight.detach()
        self._step, self._bias = conv.in_channels**0.5 / (ZERO - 1), conv.bias
        self._scales = weight.abs().amax((1, 2, 3)).clamp(min=1e-12) / LARGEST_WEIGHT
        self._zeros = torch.zeros(len(weight), dtype=torch.long)
        self._geometry = conv.stride, conv.padding, conv.dilation, conv.groups
        whole = (weight / self._scales[:, None, None, None]).round().to(torch.int8).contiguous()
        self._weight = torch.ops.onednn.qconv_prepack(
            whole, self._scales, self._step, ZERO, *self._geometry, None
        )

    def forward(self, x: Tensor) -> Tensor:
        steps = torch.add(x.new_tensor(ZERO + 0.5), x, alpha=1 / self._step)
        rounded = steps.int().to(torch.uint8)  # In one step, torch takes five times as long.
        weight = self._weight, self._scales, self._zeros, self._bias
        result: Tensor = torch.ops.onednn.qconv_pointwise(
            rounded, self._step, ZERO, *weight, *self._geometry, *PLAIN_OUTPUT
        )
        return result
