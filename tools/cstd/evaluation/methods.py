"""The denoisers that are compared, behind one call."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from safetensors import safe_open

from cstd.evaluation import peers
from cstd.evaluation.cases import Case, Method
from cstd.evaluation.ranking import MemoryLibrary
from cstd.evaluation.tid import tid
from cstd.training.recipes import RECIPES
from cstd_denoising.imaging.intensity import Pixels
from cstd_denoising.inference.batches import Task
from cstd_denoising.inference.devices import choose_device
from cstd_denoising.inference.engine import Engine
from cstd_denoising.network import weights
from cstd_denoising.network.cstd import Cstd

TID_REFERENCES = 4


@dataclass(frozen=True)
class Network:
    name: str
    engine: Engine
    takes_references: bool

    @classmethod
    def load(cls, path: Path) -> "Network":
        model, _ = weights.load(path, {name: recipe.build for name, recipe in RECIPES.items()})
        with safe_open(path, "pt") as file:
            kind, minutes = file.metadata()["model"], float(file.metadata()["minutes"])
        engine = Engine(model, choose_device())
        return cls(f"{kind}, {minutes:.3g} min", engine, isinstance(model, Cstd))

    def __call__(self, noisy: Pixels, *references: Pixels) -> Pixels:
        [noise] = self.engine.estimate([noisy])
        [(_, denoised)] = self.engine.denoise([Task(noisy, noise, references)])
        return denoised.pixels

    def with_library(self, library: MemoryLibrary | None) -> Method:
        if library is None or not self.takes_references:
            return lambda case: self(case.noisy)
        return lambda case: self(case.noisy, library.ranked(case)[0])


def classical(library: MemoryLibrary | None, *, with_bm3d: bool) -> dict[str, Method]:
    methods: dict[str, Method] = {"BM3D": bm3d} if with_bm3d else {}
    return methods | ({"TID": partial(_tid, library)} if library else {})


def bm3d(case: Case) -> Pixels:
    return _unbiased(peers.bm3d(case.noisy, case.sigma), case)


def bm4d(case: Case) -> Pixels:
    return _unbiased(peers.bm4d(case.noisy, case.sigma), case)


def _tid(library: MemoryLibrary, case: Case) -> Pixels:
    return _unbiased(tid(case.noisy, library.ranked(case)[:TID_REFERENCES], case.sigma), case)


def _unbiased(mean: Pixels, case: Case) -> Pixels:
    """The signal under a mean magnitude, which is about √(signal² + (2·coils − 1)·σ²)."""
    if not case.floor:
        return mean
    power = mean**2 - (case.floor**2 - 1) * case.sigma**2
    return np.asarray(np.sqrt(power.clip(min=0)), np.float32)
