"""One step of training: the gradients of some batches, and the optimisers' move."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from cstd.training.examples import Example
from cstd.training.losses import estimation_error, matching_error
from cstd.training.recipes import Recipe
from cstd_denoising.network.cstd import Cstd
from cstd_denoising.network.denoiser import Denoiser, References
from cstd_denoising.network.hardware import has_bfloat16
from cstd_denoising.network.noise import Noise

LATE = 0.8  # Of the budget.
TOLD_SHARE = 0.6  # Of examples, which get the true noise, as when a user states sigma.
LARGEST_GRADIENT = 5.0

Gradients = dict[nn.Parameter, Tensor]


def gradients(
    model: Denoiser, recipe: Recipe, batch: Example, step: int, spent: float
) -> Gradients:
    """Leaves the model as it is, so that several batches can run side by side."""
    rng = np.random.default_rng(step)
    estimate = model.estimator(batch.noisy).resized(batch.noisy.shape[2:])
    # A young estimator would only mislead the network, so at first it is told the truth.
    told = rng.random((len(batch.noisy), 1, 1, 1)) < max(TOLD_SHARE, 1 - step / 1000)
    mask = torch.from_numpy(told).to(batch.noisy.device)
    noise = Noise(*(t.where(mask, e.detach()) for t, e in zip(batch.noise, estimate, strict=True)))
    references = None
    if rng.random() < recipe.reference_shares[spent > LATE]:
        references = References.like(batch.reference, noise, step)
    with torch.autocast(batch.noisy.device.type, torch.bfloat16, has_bfloat16(batch.noisy.device)):
        output = model(batch.noisy, noise, references, batch.own if recipe.own else None)
    loss = recipe.loss(output, batch) + estimation_error(estimate, batch)
    if references is not None and recipe.learns_matching and isinstance(model, Cstd):
        loss = loss + matching_error(model, batch, references)
    moving = [parameter for parameter in model.parameters() if parameter.requires_grad]
    found = torch.autograd.grad(loss, moving, allow_unused=True)
    return {p: gradient for p, gradient in zip(moving, found, strict=True) if gradient is not None}


def descend(
    model: Denoiser, optimisers: list[torch.optim.Optimizer], parts: Iterable[Gradients]
) -> None:
    model.zero_grad()
    for part in parts:
        for parameter, gradient in part.items():
            if parameter.grad is None:  # Fused Adam needs it laid out like its parameter.
                parameter.grad = torch.zeros_like(parameter)
            parameter.grad += gradient
    if nn.utils.clip_grad_norm_(model.parameters(), LARGEST_GRADIENT, foreach=True).isfinite():
        for optimiser in optimisers:
            optimiser.step()
