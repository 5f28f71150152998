"""The demo, on the ICBM152 T1 template that nilearn ships (Fonov et al., NeuroImage 2011)."""

import io
from importlib.metadata import distribution
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pydicom
from PIL import Image

from cstd.client import Client
from cstd.evaluation.metrics import psnr
from cstd.evaluation.panels import side_by_side
from cstd.simulation.files import STORED_PEAK, as_dicom
from cstd.simulation.scanner import Protocol, simulate
from cstd_denoising.formats.containers import Member
from cstd_denoising.formats.limits import Limits
from cstd_denoising.formats.reading import read
from cstd_denoising.imaging.intensity import Pixels, normalised
from cstd_denoising.imaging.masks import body_mask

TEMPLATE = "nilearn/datasets/data/mni_icbm152_t1_tal_nlin_sym_09a_converted.nii.gz"
LEVEL = 88
# The template is one average head, so slices a centimetre away or more stand in for other subjects.
LIBRARY_LEVELS = [level for level in range(40, 140, 4) if abs(level - LEVEL) >= 10]
SIGMA = 0.08


class Result(NamedTuple):
    before: float
    after: float
    references: list[str]


def template() -> Pixels:
    """(axial slices, H, W), from the feet up."""
    content = Path(str(distribution("nilearn").locate_file(TEMPLATE))).read_bytes()
    return normalised(np.stack([frame.pixels() for frame in read(content, Limits()).frames]))


def run_demo(client: Client, folder: Path) -> Result:
    volume = template()
    library = {str(level): as_dicom(volume[level], "DEMO-LIBRARY") for level in LIBRARY_LEVELS}
    client.add_references(Member(name, content.__bytes__) for name, content in library.items())

    clean, head = volume[LEVEL], body_mask(volume[LEVEL])
    noisy = simulate(clean, Protocol(SIGMA)).noisy
    source = as_dicom(noisy, "DEMO")
    answer = client.denoise(source)
    denoised = pydicom.dcmread(io.BytesIO(answer.content)).pixel_array / np.float32(STORED_PEAK)
    result = Result(psnr(noisy, clean, head), psnr(denoised, clean, head), answer.references)

    reference = np.asarray(Image.open(io.BytesIO(client.reference_image(answer.references[0]))))
    panels = {
        f"Noisy, {result.before:.1f} dB": noisy,
        f"Denoised, {result.after:.1f} dB": denoised,
        "Truth": clean,
        "Retrieved reference": reference / np.float32(255),
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "noisy.dcm").write_bytes(source)
    (folder / "denoised.dcm").write_bytes(answer.content)
    side_by_side(panels).save(folder / "before-after.png", optimize=True)
    return result
