"""Other people's denoisers. None is a dependency: users install those that they want."""

import shutil
import subprocess
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType

import numpy as np

from cstd.simulation.files import as_nifti, from_nifti
from cstd_denoising.imaging.intensity import Pixels
from cstd_denoising.imaging.masks import Mask
from cstd_shared.errors import Unavailable

DWIDENOISE = "dwidenoise"


def bm3d(noisy: Pixels, sigma: float) -> Pixels:
    """Slice by slice, for any number of axes."""
    run = _installed("bm3d", "BM3D is for non-commercial use only: pip install bm3d.").bm3d
    slices = [run(image, sigma) for image in noisy.reshape(-1, *noisy.shape[-2:])]
    return np.asarray(slices, np.float32).reshape(noisy.shape)


def bm4d(noisy: Pixels, sigma: float) -> Pixels:
    run = _installed("bm4d", "BM4D is for non-commercial use only: pip install bm4d.").bm4d
    return np.asarray(run(noisy, sigma), np.float32)


def ants(noisy: Pixels) -> Pixels:
    """DenoiseImage, the adaptive non-local means of Manjón et al., with its Rician model."""
    module = _installed("ants", "ANTs is not installed: pip install antspyx.")
    result = module.denoise_image(module.from_numpy(noisy), noise_model="Rician")
    return np.asarray(result.numpy(), np.float32)


def has_dwidenoise() -> bool:
    return shutil.which(DWIDENOISE) is not None


def dwidenoise(series: Pixels, window: int | None = None, only: Mask | None = None) -> Pixels:
    """MRtrix's MP-PCA on (volumes, slices, H, W). `only` saves time: other voxels become 0."""
    if not has_dwidenoise():
        raise Unavailable("no_peer", "dwidenoise is not on the PATH. It is part of MRtrix3.")
    with TemporaryDirectory() as folder:
        source, result, mask = (Path(folder, f"{n}.nii") for n in ("source", "result", "mask"))
        source.write_bytes(as_nifti(series, np.eye(4)))
        command = [DWIDENOISE, "-quiet", str(source), str(result)]
        command += ["-extent", str(window)] if window else []
        if only is not None:
            mask.write_bytes(as_nifti(only.astype(np.int16), np.eye(4)))
            command += ["-mask", str(mask)]
        run = subprocess.run(command, capture_output=True, text=True)
        if run.returncode:
            raise Unavailable("peer_failed", f"dwidenoise failed: {run.stderr.strip()}")
        return from_nifti(result.read_bytes())


def _installed(name: str, remedy: str) -> ModuleType:
    if not find_spec(name):
        raise Unavailable("no_peer", remedy)
    return import_module(name)
