"""One step of training: the gradients of some batches, and the optimisers' move."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from cstd.training.examples import Example
from cstd.training.losses import estimation_error, matching_error
from cstd.training.recipes import Lesson, Recipe
from cstd.training.stock import Stock
from cstd_denoising.inference.devices import has_bfloat16
from cstd_denoising.network.cstd import Cstd, References
from cstd_denoising.network.denoiser import Denoiser
from cstd_denoising.network.second_pass import compare

LARGEST_GRADIENT = 5.0

Gradients = dict[nn.Parameter, Tensor]


def gradients(
    model: Denoiser, recipe: Recipe, stock: Stock, lesson: Lesson, seed: int
) -> Gradients:
    """Leaves the model as it is, so that several batches can run side by side."""
    batch = stock.take(lesson, seed)
    if lesson == "estimator":
        loss = estimation_error(model.estimator(batch.noisy).resized(batch.noisy.shape[2:]), batch)
    else:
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


def descend(optimisers: list[torch.optim.Optimizer], parts: Iterable[Gradients]) -> None:
    """Asks nothing of the gradients' values, for which Python would have to wait on a GPU."""
    total: Gradients = {}
    for part in parts:
        total |= {
            p: total[p] + gradient if p in total else gradient for p, gradient in part.items()
        }
    for parameter, gradient in total.items():
        # Fused Adam needs it laid out like its parameter.
        parameter.grad = torch.nan_to_num(gradient, 0, 0, 0, out=torch.empty_like(parameter))
    nn.utils.clip_grad_norm_(list(total), LARGEST_GRADIENT, foreach=True)
    for optimiser in optimisers:
        optimiser.step()
        optimiser.zero_grad()
