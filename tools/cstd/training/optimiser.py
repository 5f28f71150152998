"""Muon for convolutions (Jordan et al. 2024): momentum, made orthogonal before each step."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from cstd_denoising.inference.devices import has_bfloat16

MOMENTUM = 0.95
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


class Muon(torch.optim.Optimizer):
    """torch's own takes matrices only, one at a time; this batches all kernels of one shape."""

    def __init__(self, kernels: Iterable[nn.Parameter], lr: float, weight_decay: float) -> None:
        super().__init__(kernels, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            alike = defaultdict(list)
            for kernel in group["params"]:
                if kernel.grad is not None:
                    alike[kernel.shape].append(kernel)
            for kernels in alike.values():
                gradients = torch.stack([kernel.grad for kernel in kernels])
                ahead = gradients.lerp_(torch.stack([*map(self._momentum, kernels)]), MOMENTUM)
                updates = _orthogonal(ahead.flatten(2)).float().reshape(ahead.shape)
                # The decay and the update together are a move of some way towards one point.
                for kernel, point in zip(kernels, updates / -group["weight_decay"], strict=True):
                    kernel.lerp_(point, group["lr"] * group["weight_decay"])

    def _momentum(self, kernel: Tensor) -> Tensor:
        assert kernel.grad is not None
        if not (state := self.state[kernel]):
            state["momentum"] = torch.zeros_like(kernel)
        momentum: Tensor = state["momentum"]
        return momentum.lerp_(kernel.grad, 1 - MOMENTUM)


def _orthogonal(matrices: Tensor) -> Tensor:
    """(N, rows, columns) with every singular value brought near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonal(matrices.mT).mT
    a, b, c = NEWTON_SCHULZ
    x: Tensor = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    if has_bfloat16(x.device):
        x = x.bfloat16()
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
