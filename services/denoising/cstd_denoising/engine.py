"""Runs a denoiser on slices of any size and intensity scale."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cstd_denoising.estimates import Estimate, pooled
from cstd_denoising.intensity import Pixels, black_level, peak, scaled
from cstd_denoising.masks import masked
from cstd_denoising.network.cstd import Cstd
from cstd_denoising.network.denoiser import Denoiser
from cstd_denoising.network.hardware import has_bfloat16
from cstd_denoising.tasks import Batch, Task, padded
from cstd_denoising.workers import Workers

Some = TypeVar("Some", bound=Task)


class Engine:
    def __init__(self, model: Denoiser, device: torch.device) -> None:
        self._model, self._device, self._half = model.to(device), device, has_bfloat16(device)
        self.workers = Workers(device)
        torch.backends.cudnn.deterministic = True
        for name, layer in model.named_modules():
            convolves = isinstance(layer, nn.Conv2d | nn.ConvTranspose2d)
            if self._half and convolves and not name.startswith("estimator."):
                layer.bfloat16()  # Once, which autocast would do at each call.

    def estimate(self, stack: Iterable[Pixels]) -> list[Estimate]:
        """For adjacent slices of one acquisition."""
        return pooled([alone for _, alone in self.workers.map(self._estimate, stack, np.size)])

    def denoise(self, tasks: Iterable[Some]) -> Iterator[tuple[Some, Pixels]]:
        """A slice without noise comes back as the same array."""
        alike = (run for _, run in groupby(tasks, lambda task: task.image.shape))
        changes = (self.workers.map(self._changes, run, _size) for run in alike)
        for task, change in chain.from_iterable(changes):
            image = task.image
            if image.min() == image.max() or not task.noise.level.any():
                yield task, image
                continue
            denoised = image + change * np.float32(task.noise.peak)
            denoised[masked(image)] = 0
            yield task, denoised.clip(min=0) if image.min() >= 0 else denoised

    def noise_map(self, task: Task) -> Pixels:
        [(_, level)] = self.workers.map(self._levels, [task], _size)
        return level * np.float32(task.noise.peak)

    def attention(self, task: Task) -> Pixels | None:
        """S, at a quarter of the slice's size: how like its best match each place is."""
        if not task.references:
            return None
        [(_, attention)] = self.workers.map(self._attention, [task], _size)
        return attention

    def _estimate(self, images: Sequence[Pixels]) -> list[Estimate]:
        blacks = [black_level(image) for image in images]
        raised = [image - np.float32(black) for image, black in zip(images, blacks, strict=True)]
        peaks = [peak(image) for image in raised]
        noisy = padded([[image] for image in map(scaled, raised, peaks)], self._device)
        noise = self._model.estimator(noisy)
        brightness = F.adaptive_avg_pool2d(noisy, noise.level.shape[2:])
        tissues = _arrays(brightness >= brightness.mean((2, 3), keepdim=True) - 1e-3)
        levels = _arrays(noise.level.clamp(max=1))
        floors = noise.floor.flatten().clamp(0, 9).tolist()
        correlations = noise.correlation.flatten(1).clamp(0, 0.9).tolist()
        return [
            Estimate(
                levels[n] * np.float32(peaks[n] * (image.min() < image.max())),
                floors[n],
                tuple(correlations[n]),
                blacks[n],
                peaks[n],
                tissues[n],
            )
            for n, image in enumerate(images)
        ]

    def _levels(self, tasks: Sequence[Task]) -> list[Pixels]:
        return _arrays(Batch(tasks, self._device).noise().level, tasks[0].image.shape)

    def _changes(self, tasks: Sequence[Task]) -> list[Pixels]:
        alike = groupby(tasks, lambda task: [reference.shape for reference in task.references])
        return [change for _, run in alike for change in self._change(list(run))]

    def _change(self, tasks: Sequence[Task]) -> list[Pixels]:
        batch = Batch(tasks, self._device)
        noisy, noise, own = batch.noisy(), batch.noise(), batch.own()
        references = batch.references(noise)
        with torch.autocast(self._device.type, torch.bfloat16, self._half):
            output = self._model(noisy, noise, references, own)
        return _arrays(output - noisy, tasks[0].image.shape)

    def _attention(self, tasks: Sequence[Task]) -> list[Pixels]:
        batch = Batch(tasks, self._device)
        references = batch.references(batch.noise())
        assert isinstance(self._model, Cstd)
        assert references is not None
        with torch.autocast(self._device.type, torch.bfloat16, self._half):
            attention = self._model.textures(batch.noisy(), references).attention
        return _arrays(attention, [(side + 3) // 4 for side in tasks[0].image.shape])


def _size(task: Task) -> int:
    return task.image.size


def _arrays(images: Tensor, shape: Sequence[int | None] = (None, None)) -> list[Pixels]:
    return list(images[:, 0, : shape[0], : shape[1]].float().cpu().numpy())
