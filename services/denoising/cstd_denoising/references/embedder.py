"""ResNet50 vectors, by which references are retrieved."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from threading import Lock
from time import monotonic

import numpy as np
import torch
from safetensors.torch import load
from torch.nn import functional as F

from cstd_denoising.imaging.intensity import Pixels, normalised
from cstd_denoising.network.extractor import imagenet_input
from cstd_denoising.pretrained import RESNET50, pretrained
from cstd_denoising.references.resnet import ResNet50
from cstd_shared.errors import CstdError
from cstd_shared.library_codes import LibraryCode

SIDE = 64  # Shrinking averages the noise away, so a noisy query finds better hits than at 224.
BATCH = 32
PATIENCE_SECONDS, RETRY_SECONDS = 120, 300


class Embedder:
    def __init__(self, weights: Path, device: torch.device) -> None:
        content = weights.read_bytes()
        self.id = f"resnet50-{SIDE}-{hashlib.sha256(content).hexdigest()[:12]}"
        self._network = ResNet50({key: value.to(device) for key, value in load(content).items()})
        self._device = device

    @torch.inference_mode()
    def __call__(self, images: Sequence[Pixels]) -> Pixels:
        """Slices of any size and scale to unit vectors, (len(images), 2048)."""
        small = torch.cat([_thumbnail(image) for image in images])
        vectors = [self._network(imagenet_input(b.to(self._device))) for b in small.split(BATCH)]
        return np.asarray(F.normalize(torch.cat(vectors)).cpu())


class LazyEmbedder:
    """Fetched and loaded when references are first needed, so that a service starts without."""

    def __init__(self, folder: Path | None, device: torch.device) -> None:
        self._load = lambda: Embedder(pretrained(RESNET50, folder), device)
        self._loader, self._lock = ThreadPoolExecutor(1), Lock()
        self._loading: Future[Embedder] | None = None
        self._began = 0.0

    def __call__(self) -> Embedder:
        """A fetch that is slow or has failed holds up only the requests of its first seconds."""
        with self._lock:
            failed = self._loading and self._loading.done() and self._loading.exception()
            if self._loading is None or (failed and monotonic() > self._began + RETRY_SECONDS):
                self._loading, self._began = self._loader.submit(self._load), monotonic()
            loading, patience = self._loading, self._began + PATIENCE_SECONDS - monotonic()
        if not wait([loading], max(patience, 0)).done:
            raise LibraryCode.NO_PRETRAINED.error("ResNet50 is still being fetched.")
        if isinstance(error := loading.exception(), CstdError):
            raise LibraryCode.NO_PRETRAINED.error(error.detail)
        return loading.result()


def _thumbnail(image: Pixels) -> torch.Tensor:
    rows, columns = image.shape
    tall, wide = max(columns - rows, 0), max(rows - columns, 0)
    margins = (wide // 2, wide - wide // 2, tall // 2, tall - tall // 2)
    square = F.pad(torch.from_numpy(normalised(image)), margins)[None, None]
    return F.interpolate(square, SIDE, mode="bilinear", antialias=True).clamp(0, 1)
