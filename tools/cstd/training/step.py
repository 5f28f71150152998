"""One step of training: the gradients of some batches, and the optimisers' move."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from cstd.simulation.sampler import Sampler
from cstd.training.examples import CROP, Example, Examples
from cstd.training.losses import estimation_error, matching_error
from cstd.training.recipes import Lesson, Recipe
from cstd_denoising.inference.devices import has_bfloat16
from cstd_denoising.network.cstd import Cstd, References
from cstd_denoising.network.denoiser import Denoiser
from cstd_denoising.network.second_pass import compare

LARGEST_GRADIENT = 5.0
# The estimator weighs a whole slice at once, so it must meet slices of all sizes.
ESTIMATOR_SIDES = (32, 48, 64, 64, 96, 128, 160, 192, 224)

Gradients = dict[nn.Parameter, Tensor]


def gradients(
    model: Denoiser, recipe: Recipe, examples: Examples, size: int, lesson: Lesson, seed: int
) -> Gradients:
    """Leaves the model as it is, so that several batches can run side by side."""
    if lesson == "estimator":
        side = ESTIMATOR_SIDES[seed % len(ESTIMATOR_SIDES)]
        sampler = Sampler(max(2 * size * CROP // side, 1), seed, examples.device)
        batch = examples.draw("alone", sampler, side, coarse=0.4 if side <= CROP else 0.05)
        loss = estimation_error(model.estimator(batch.noisy).resized((side, side)), batch)
    else:
        batch = examples.draw(lesson, Sampler(size, seed, examples.device))
        loss = recipe.loss(_output(model, batch, seed), batch)
        if lesson == "twin" and isinstance(model, Cstd):
            loss = loss + matching_error(model.second_pass.extractor, batch)
    moving = [parameter for parameter in model.parameters() if parameter.requires_grad]
    found = torch.autograd.grad(loss, moving, allow_unused=True)
    return {p: gradient for p, gradient in zip(moving, found, strict=True) if gradient is not None}


def _output(model: Denoiser, batch: Example, seed: int) -> Tensor:
    noisy, noise, device = batch.noisy, batch.told, batch.noisy.device
    half = torch.autocast(device.type, torch.bfloat16, has_bfloat16(device))
    with half, torch.set_grad_enabled(batch.overlay is None):
        textures = None
        if batch.reference is not None and isinstance(model, Cstd):
            textures = model.textures(noisy, References.like(batch.reference, noise, seed))
        output: Tensor = model(noisy, noise, textures, batch.aligned)
    if batch.overlay is not None and isinstance(model, Cstd):
        comparison = compare(noisy, output, noise, batch.overlay)
        with half:
            output = model.second_pass(noisy, output, noise, batch.overlay, comparison)
    return output


def descend(
    model: Denoiser, optimisers: list[torch.optim.Optimizer], parts: Iterable[Gradients]
) -> None:
    model.zero_grad()
    for part in parts:
        for parameter, gradient in part.items():
            if parameter.grad is None:  # Fused Adam needs it laid out like its parameter.
                parameter.grad = torch.empty_like(parameter).copy_(gradient)
            else:
                parameter.grad += gradient
    if nn.utils.clip_grad_norm_(model.parameters(), LARGEST_GRADIENT, foreach=True).isfinite():
        for optimiser in optimisers:
            optimiser.step()
