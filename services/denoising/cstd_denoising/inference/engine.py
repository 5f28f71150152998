"""Runs a denoiser on slices of any size and intensity scale."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from cstd_denoising.imaging.intensity import Pixels, Scale
from cstd_denoising.imaging.masks import cut_out
from cstd_denoising.inference.air import around_bodies
from cstd_denoising.inference.batches import Batch, Task, padded
from cstd_denoising.inference.checks import Check, checked
from cstd_denoising.inference.devices import has_bfloat16
from cstd_denoising.inference.estimates import Estimate, estimated, pooled
from cstd_denoising.inference.overlays import best_matches
from cstd_denoising.inference.precision import narrow
from cstd_denoising.inference.workers import Workers
from cstd_denoising.network.cstd import Cstd
from cstd_denoising.network.denoiser import Denoiser
from cstd_denoising.network.noise import Noise
from cstd_denoising.network.planes import AlignedImages

Some = TypeVar("Some", bound=Task)


class Result(NamedTuple):
    pixels: Pixels
    check: Check = Check()
    attention: Pixels | None = None
    """S, at a quarter of the slice's size: how well a reference or a prior matches there."""
    prior: Pixels | None = None
    """The prior as it was laid over the slice, with bright tissue at 1."""


class Engine:
    def __init__(self, model: Denoiser, device: torch.device) -> None:
        self._model, self.device, self._half = model.to(device), device, has_bfloat16(device)
        self.workers = Workers(device)
        self._fuses_textures = isinstance(model, Cstd) and model.extractor is not None
        narrow(model, device, bfloat16=self._half)

    def estimate(self, stack: Iterable[Pixels]) -> list[Estimate]:
        """For adjacent slices of one acquisition."""
        return pooled([alone for _, alone in self.workers.map(self._estimate, stack, np.size)])

    def denoise(self, tasks: Iterable[Some]) -> Iterator[tuple[Some, Result]]:
        """In the tasks' order. A slice without noise comes back as the same array."""
        alike = (run for _, run in groupby(tasks, lambda task: task.image.shape))
        return chain.from_iterable(self.workers.map(self._results, run, _size) for run in alike)

    def noise_map(self, task: Task) -> Pixels:
        [(_, level)] = self.workers.map(self._levels, [task], _size)
        return level * np.float32(task.noise.scale.peak)

    def _estimate(self, images: Sequence[Pixels]) -> list[Estimate]:
        scales = [Scale.of(image) for image in images]
        scaled = [[scale.applied(image)] for scale, image in zip(scales, images, strict=True)]
        return estimated(self._model.estimator, padded(scaled, self.device), scales)

    def _levels(self, tasks: Sequence[Task]) -> list[Pixels]:
        return _arrays(Batch(tasks, self.device).noise().level, tasks[0].image.shape)

    def _results(self, tasks: Sequence[Task]) -> list[Result]:
        def kind(task: Task) -> tuple[bool, Hashable]:
            shapes = [reference.shape for reference in task.references if self._fuses_textures]
            return _is_noisy(task), (task.has_aligned, *shapes)

        results = []
        for (noisy, _), run in groupby(tasks, kind):
            alike = list(run)
            results += self._denoised(alike) if noisy else [Result(task.image) for task in alike]
        return results

    def _denoised(self, tasks: Sequence[Task]) -> list[Result]:
        batch, model, shape = Batch(tasks, self.device), self._model, tasks[0].image.shape
        noisy, noise, textures = batch.noisy(), batch.noise(), None
        with self._half_precision():
            if isinstance(model, Cstd) and model.extractor and (clean := batch.references(noise)):
                textures = model.textures(noisy, clean)
                output = model(noisy, noise, textures, batch.aligned())
            else:
                output = around_bodies(self._first_pass, noisy, noise, batch.aligned())
        attention: list[Pixels | None] = [None] * len(tasks)
        priors, quarter = attention.copy(), [(side + 3) // 4 for side in shape]
        if textures:
            attention[:] = _arrays(textures.attention, quarter)
        if isinstance(model, Cstd):
            references = [() if self._fuses_textures else task.references for task in tasks]
            others = [task.prior for task in tasks], references
            for n, match in best_matches(model.second_pass, noisy, output, noise, *others):
                images = noisy[n, None], output[n, None], noise.of_slice(n)
                with self._half_precision():
                    fused = model.second_pass(*images, match.overlay, match.comparison)
                output[n, None] = fused.lerp(output[n, None], match.comparison.changed)
                [attention[n]] = _arrays(match.comparison.attention, quarter)
                priors[n] = _arrays(match.overlay.images, shape)[0] if match.is_prior else None
        output, checks = checked(noisy, output, noise)
        pixels = map(_changed, tasks, _arrays(output - noisy, shape))
        return list(map(Result, pixels, checks, attention, priors))

    def _first_pass(self, noisy: Tensor, noise: Noise, aligned: AlignedImages | None) -> Tensor:
        output: Tensor = self._model(noisy, noise, None, aligned)
        return output

    def _half_precision(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self._half)


def _changed(task: Task, change: Pixels) -> Pixels:
    image = task.image
    denoised = np.where(cut_out(image), image, image + change * np.float32(task.noise.scale.peak))
    return denoised.clip(min=0) if image.min() >= 0 else denoised


def _is_noisy(task: Task) -> bool:
    return bool(task.noise.level.any() and task.image.min() < task.image.max())


def _size(task: Task) -> int:
    return task.image.size


def _arrays(images: Tensor, shape: Sequence[int]) -> list[Pixels]:
    return list(images[:, 0, : shape[0], : shape[1]].float().cpu().numpy())
