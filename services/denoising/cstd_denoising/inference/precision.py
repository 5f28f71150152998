"""Narrows a model's convolutions to the numbers that its device is quickest in."""

import torch
from torch import Tensor, nn

from cstd_denoising.network.blocks import EPSILON, Gated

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
        for name, layer in list(model.named_modules()):
            if isinstance(layer, Gated):
                model.set_submodule(name, EightBitGated(layer))


class EightBitGated(nn.Module):
    """`Gated` in few passes over memory, with its normed input in bytes. Overwrites its input."""

    def __init__(self, block: Gated) -> None:
        super().__init__()
        self._around, self._gate = EightBit(block.around), EightBit(block.gate)
        self._mix = block.mix.weight.detach().flatten(1).T.contiguous()
        self._zeros = torch.full(self._mix.shape[:1], ZERO + 0.5)  # One number would be slower.

    def forward(self, x: Tensor) -> Tensor:
        """For channels last."""
        pixels, channels = x.permute(0, 2, 3, 1), x.shape[1]
        length = torch.linalg.vector_norm(pixels, dim=3, keepdim=True)
        scale = length.square_().add_(channels * EPSILON).rsqrt_().mul_(ZERO - 1)
        steps = torch.addcmul(self._zeros, pixels, scale)
        normed = steps.short().to(torch.uint8).permute(0, 3, 1, 2)  # Directly, it is far slower.
        product = self._around(normed).mul_(self._gate(normed)).permute(0, 2, 3, 1)
        pixels.view(-1, channels).addmm_(product.view(-1, channels), self._mix)
        return x


class EightBit:
    """A convolution through oneDNN's int8 kernels, for bytes that span ±√channels.

    No value exceeds that where the RMS over the channels is 1. So nothing is clipped, and any
    weights can be converted without sample images.
    """

    def __init__(self, conv: nn.Conv2d) -> None:
        weight = conv.weight.detach()
        self._step, self._bias = conv.in_channels**0.5 / (ZERO - 1), conv.bias
        self._scales = weight.abs().amax((1, 2, 3)).clamp(min=1e-12) / LARGEST_WEIGHT
        self._zeros = torch.zeros(len(weight), dtype=torch.long)
        self._geometry = conv.stride, conv.padding, conv.dilation, conv.groups
        whole = (weight / self._scales[:, None, None, None]).round().to(torch.int8).contiguous()
        self._weight = torch.ops.onednn.qconv_prepack(
            whole, self._scales, self._step, ZERO, *self._geometry, None
        )

    def __call__(self, x: Tensor) -> Tensor:
        weight = self._weight, self._scales, self._zeros, self._bias
        result: Tensor = torch.ops.onednn.qconv_pointwise(
            x, self._step, ZERO, *weight, *self._geometry, *PLAIN_OUTPUT
        )
        return result
