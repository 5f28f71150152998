"""Slices a second through the engine alone. As a program, it runs on a bare GPU host."""

from collections import deque

import numpy as np

from cstd.benchmarks.figures import Figure, typical
from cstd_denoising.inference.batches import Task
from cstd_denoising.inference.devices import choose_device
from cstd_denoising.inference.engine import Engine
from cstd_denoising.inference.workers import BATCH_PIXELS
from cstd_denoising.network import weights
from cstd_denoising.runtime import keep_freed_memory


def model_alone() -> Figure:
    keep_freed_memory()
    device = choose_device()
    engine = Engine(weights.load(weights.SHIPPED)[0], device)
    image, reference = np.random.default_rng(0).random((2, 256, 256), np.float32)
    count = 16 * BATCH_PIXELS[device.type] // image.size
    tasks = [Task(image, engine.estimate([image])[0], [reference])] * count
    rate = 1000 * count / typical(lambda batch: deque(engine.denoise(batch), 0), [tasks] * 4)
    return Figure(f"The model alone on the {device.type.upper()}, 256²", rate, "slices/s")


if __name__ == "__main__":
    print(*model_alone()[:3])
