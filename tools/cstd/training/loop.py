"""The training loop. It stops at a time budget, and resumes from its run folder."""

import time
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file

from cstd.simulation.sampler import Sampler
from cstd.training.examples import Example, Examples
from cstd.training.pack import Pack
from cstd.training.recipes import RECIPES, Lesson
from cstd.training.step import descend, gradients
from cstd.training.stock import ESTIMATOR_SIDES, Stock
from cstd_denoising.inference.devices import choose_device
from cstd_denoising.network import weights
from cstd_denoising.network.cstd import Cstd
from cstd_denoising.network.denoiser import Denoiser
from cstd_denoising.runtime import cores, keep_freed_memory, worker_threads
from cstd_shared.errors import Conflict

CHECKPOINT, WEIGHTS = "checkpoint.pt", "weights.safetensors"
CHECKPOINT_SECONDS = 60
WARM_UP_STEPS = 100
DECAY_SHARE = 0.9  # Of the budget, over which the learning rate falls to 0.
# Of the learning rate. At the full rate, a CPU's small batches undo more than hours of them teach.
CPU_FINE_TUNING = 0.12
CPU_BATCHES = 2  # Of a step. They run side by side.
GPU_BATCH, GPU_STOCK = 48, 4  # Times the recipe's batch, and how many are simulated at once.
GOLDEN = (5**0.5 - 1) / 2  # Its multiples take the lessons in turn, each at its own share.
VALIDATION_SIZE = 64


class Progress(NamedTuple):
    minutes: float
    steps: int
    psnr: float
    """On single slices of held-out subjects, inside the body, with the noise estimated."""

    def __str__(self) -> str:
        return f"{self.minutes:.1f} min, {self.steps} steps, held-out PSNR {self.psnr:.2f} dB"


def train(
    pack: Pack,
    name: str,
    run: Path,
    minutes: float,
    start_from: Path | None = None,
    *,
    compiled: bool = False,
) -> Iterator[Progress]:
    """Trains until the run has had `minutes` in all, and yields after each checkpoint.

    `start_from` holds weights of this model, or VGG's for the paper's extractor.
    """
    recipe, device, budget = RECIPES[name], choose_device(), 60 * minutes
    keep_freed_memory()
    torch.manual_seed(0)
    model = recipe.build().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    given = _start_from(start_from, model) if start_from else set()
    fine_tunes = "first.weight" in given
    estimator_is_fixed = "estimator.kind.bias" in given and not fine_tunes
    optimisers = recipe.optimisers(model)
    share = CPU_FINE_TUNING if fine_tunes and device.type == "cpu" else 1
    rates = [share * group["lr"] for optimiser in optimisers for group in optimiser.param_groups]
    checkpoint = run / CHECKPOINT
    step, seconds = (
        _resume(checkpoint, name, model, optimisers) if checkpoint.exists() else (0, 0.0)
    )
    run.mkdir(parents=True, exist_ok=True)
    # Only now: to load an optimiser's state replaces its groups.
    groups = [group for optimiser in optimisers for group in optimiser.param_groups]

    seed = 1 if start_from is None else zlib.crc32(start_from.read_bytes())
    examples = Examples(pack, device, held_out=False, seed=seed)
    validation = Examples(pack, device, held_out=True, seed=0).draw(
        "alone", Sampler(VALIDATION_SIZE, 0, device)
    )
    lessons: list[Lesson] = [
        lesson
        for lesson in recipe.lessons
        if lesson in examples.chances or (lesson == "estimator" and not estimator_is_fixed)
    ]
    turns = np.cumsum([recipe.lessons[lesson] for lesson in lessons])
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True
        batches, stock = 1, Stock(examples, recipe.batch * GPU_BATCH, GPU_STOCK)
    else:
        batches, stock = CPU_BATCHES, Stock(examples, recipe.batch)
    learn = partial(gradients, model, recipe, stock)
    with worker_threads(min(batches, cores())) as threads:
        if compiled and isinstance(model, Cstd):
            for unet in (model.unet, model.second_pass.unet):
                unet.compile(dynamic=False)
            for lesson in lessons:  # One by one, since threads cannot compile side by side.
                threads.submit(learn, lesson, 0).result()
        began, saved = time.monotonic() - seconds, seconds
        while seconds < budget:
            pace = min((step + 1) / WARM_UP_STEPS, 1, (1 - seconds / budget) / DECAY_SHARE)
            for group, rate in zip(groups, rates, strict=True):
                group["lr"] = rate * pace
            lesson = lessons[turns.searchsorted(step * GOLDEN % 1 * turns[-1])]
            drawn = np.random.default_rng([seed, step]).integers(1 << 31)
            seeds = drawn + len(ESTIMATOR_SIDES) * np.arange(batches)
            parts = list(threads.map(partial(learn, lesson), seeds.tolist()))
            threads.submit(descend, optimisers, parts).result()
            step, seconds = step + 1, time.monotonic() - began
            if seconds >= budget or seconds - saved >= CHECKPOINT_SECONDS:
                saved = seconds
                state = {"name": name, "step": step, "seconds": seconds, "format": weights.FORMAT}
                state["model"] = model.state_dict()
                state["optimisers"] = [optimiser.state_dict() for optimiser in optimisers]
                torch.save(state, checkpoint.with_suffix(".part"))
                checkpoint.with_suffix(".part").replace(checkpoint)
                notes = {"minutes": f"{seconds / 60:.1f}", "steps": str(step)}
                weights.save(model, name, run / WEIGHTS, notes)
                psnr = threads.submit(_validate, model, validation).result()
                yield Progress(seconds / 60, step, psnr)


def _start_from(path: Path, model: Denoiser) -> set[str]:
    """Returns the names of the tensors that it gave. An estimator that comes alone is finished."""
    wanted, stored = model.state_dict(), load_file(path)
    if "first.weight" in stored:
        found = weights.load(path, {name: r.build for name, r in RECIPES.items()})[0].state_dict()
    else:
        names = {key: key.removeprefix("extractor.") for key in wanted}
        found = {key: stored[name] for key, name in names.items() if name in stored}
    if not found or any(k not in wanted or t.shape != wanted[k].shape for k, t in found.items()):
        raise Conflict("other_model", f"{path} holds the weights of another model.")
    model.load_state_dict(found, strict=False)
    return set(found)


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
def _validate(model: Denoiser, batch: Example) -> float:
    model.eval()
    estimate = model.estimator(batch.noisy).resized(batch.noisy.shape[2:])
    with torch.compiler.set_stance("force_eager"):
        output = model(batch.noisy, estimate._replace(floor=batch.told.floor))
    model.train()
    errors = (batch.body * (output - batch.truth).square()).sum((1, 2, 3))
    return float(-10 * (errors / batch.body.sum((1, 2, 3))).log10().nanmean())
