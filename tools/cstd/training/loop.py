"""The training loop. It stops at a time budget, and resumes from its run folder."""

import time
import zlib
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file
from torch.utils._pytree import tree_map
from torch.utils.data import DataLoader

from cstd.training.examples import Batches, Example
from cstd.training.pack import Pack
from cstd.training.recipes import RECIPES, Recipe
from cstd.training.step import Gradients, descend, gradients
from cstd_denoising.network import weights
from cstd_denoising.network.denoiser import Denoiser, References
from cstd_denoising.network.hardware import CORES, best_device, keep_freed_memory, lanes
from cstd_shared.errors import Conflict

CHECKPOINT, WEIGHTS = "checkpoint.pt", "weights.safetensors"
CHECKPOINT_SECONDS = 60
WARM_UP_STEPS = 100
DECAY_SHARE = 0.9  # Of the budget, over which the learning rate falls to 0.
LANES = 2  # Batches to a step on a CPU, where they run side by side.
VALIDATION_BATCHES = 12


class Progress(NamedTuple):
    minutes: float
    steps: int
    psnr: float
    """On held-out subjects, blind, inside the head, with a reference."""

    def __str__(self) -> str:
        return f"{self.minutes:.1f} min, {self.steps} steps, held-out PSNR {self.psnr:.2f} dB"


def train(
    pack: Pack, name: str, run: Path, minutes: float, start_from: Path | None = None
) -> Iterator[Progress]:
    """Trains until the run has had `minutes` in all, and yields after each checkpoint.

    `start_from` holds weights of this model, or VGG's for the paper's extractor.
    """
    recipe, device, budget = RECIPES[name], best_device(), 60 * minutes
    keep_freed_memory()
    torch.manual_seed(0)
    model = recipe.build().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    fixed = () if start_from is None else _start_from(start_from, model)
    for key, parameter in model.named_parameters():
        parameter.requires_grad_(key.startswith(recipe.trains) and not key.startswith(fixed))
    optimisers = recipe.optimisers(model)
    rates = [group["lr"] for optimiser in optimisers for group in optimiser.param_groups]
    checkpoint = run / CHECKPOINT
    step, seconds = (
        _resume(checkpoint, name, model, optimisers) if checkpoint.exists() else (0, 0.0)
    )
    run.mkdir(parents=True, exist_ok=True)
    # Only now: to load an optimiser's state replaces its groups.
    groups = [group for optimiser in optimisers for group in optimiser.param_groups]

    on_gpu = device.type == "cuda"
    size = recipe.batch * (8 if on_gpu else 1)
    held_out = Batches(pack, size, held_out=True, own=0, seed=0)
    validation = [held_out[n] for n in range(VALIDATION_BATCHES)]
    seed = 1 if start_from is None else zlib.crc32(start_from.read_bytes())
    batches = Batches(
        pack, size, held_out=False, own=recipe.own, seed=seed, crop=recipe.crop, plain=recipe.plain
    )
    stepper = _gpu_steps if on_gpu else _cpu_steps
    steps = stepper(
        batches, step, lambda b: gradients(model, recipe, _to(device, b), step, seconds / budget)
    )
    began, saved = time.monotonic() - seconds, seconds
    while seconds < budget:
        pace = min((step + 1) / WARM_UP_STEPS, 1, (1 - seconds / budget) / DECAY_SHARE)
        for group, rate in zip(groups, rates, strict=True):
            group["lr"] = rate * recipe.pace * pace
        descend(model, optimisers, next(steps))
        step, seconds = step + 1, time.monotonic() - began
        if seconds >= budget or seconds - saved >= CHECKPOINT_SECONDS:
            saved = seconds
            state = {"name": name, "step": step, "seconds": seconds, "model": model.state_dict()}
            state["format"] = weights.FORMAT
            state["optimisers"] = [optimiser.state_dict() for optimiser in optimisers]
            torch.save(state, checkpoint.with_suffix(".part"))
            checkpoint.with_suffix(".part").replace(checkpoint)
            notes = {"minutes": f"{seconds / 60:.1f}", "steps": str(step)}
            weights.save(model, recipe.saved_as or name, run / WEIGHTS, notes)
            yield Progress(seconds / 60, step, _validate(model, recipe, validation, device))


def _cpu_steps(
    batches: Batches, first: int, work: Callable[[Example], Gradients]
) -> Iterator[list[Gradients]]:
    with lanes(min(LANES, CORES)) as threads:
        for start in count(first * LANES, LANES):
            yield list(threads.map(lambda n: work(batches[n]), range(start, start + LANES)))


def _gpu_steps(
    batches: Batches, first: int, work: Callable[[Example], Gradients]
) -> Iterator[list[Gradients]]:
    numbers = range(first, 1 << 40)
    for batch in DataLoader(batches, None, sampler=numbers, num_workers=max(CORES - 2, 1)):
        yield [work(batch)]


def _start_from(path: Path, model: Denoiser) -> tuple[str, ...]:
    """Returns the parts to hold fixed: an estimator that comes without a network is finished."""
    wanted, stored = model.state_dict(), load_file(path)
    if "first.weight" in stored:
        found = weights.load(path, {name: r.build for name, r in RECIPES.items()})[0].state_dict()
    else:
        names = {key: key.removeprefix("extractor.") for key in wanted}
        found = {key: stored[name] for key, name in names.items() if name in stored}
    if not found or any(k not in wanted or t.shape != wanted[k].shape for k, t in found.items()):
        raise Conflict("other_model", f"{path} holds the weights of another model.")
    model.load_state_dict(found, strict=False)
    return ("estimator.",) if "first.weight" not in found and "estimator.kind.bias" in found else ()


def _resume(
    checkpoint: Path, name: str, model: Denoiser, optimisers: list[torch.optim.Optimizer]
) -> tuple[int, float]:
    state = torch.load(checkpoint, "cpu")
    if state["name"] != name:
        detail = f"{checkpoint.parent} holds a run of {state['name']}; choose another folder."
        raise Conflict("other_model", detail)
    if state.get("format") != weights.FORMAT:
        detail = f"{checkpoint.parent} is of an earlier cstd; begin a new run with --start-from."
        raise Conflict("other_model", detail)
    model.load_state_dict(state["model"])
    for optimiser, saved in zip(optimisers, state["optimisers"], strict=True):
        optimiser.load_state_dict(saved)
    return state["step"], state["seconds"]


@torch.no_grad()
def _validate(
    model: Denoiser, recipe: Recipe, batches: list[Example], device: torch.device
) -> float:
    model.eval()
    errors = []
    for batch in (_to(device, batch) for batch in batches):
        noise = model.estimator(batch.noisy).resized(batch.noisy.shape[2:])
        references = (
            References.like(batch.reference, noise, 0) if any(recipe.reference_shares) else None
        )
        squared = batch.head * (model(batch.noisy, noise, references) - batch.truth).square()
        errors.append(squared.sum((1, 2, 3)) / batch.head.sum((1, 2, 3)))
    model.train()
    return float(-10 * torch.cat(errors).log10().nanmean())


def _to(device: torch.device, batch: Example) -> Example:
    moved: Example = tree_map(lambda tensor: tensor.to(device), batch)
    return moved
