"""Arrays through the service's API, as the files that a user would send."""

import io
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cstd.client import DEFAULTS, Client
from cstd.simulation.files import as_nifti, from_nifti
from cstd_denoising.formats.containers import Member
from cstd_denoising.formats.npy import as_npy
from cstd_denoising.imaging.intensity import Pixels
from cstd_denoising.options import Options
from cstd_denoising.reports import Entry
from cstd_shared.errors import PassedOver

TARGET = "target"


class Volume(NamedTuple):
    pixels: Pixels
    """(slices, H, W), or (volumes, slices, H, W) for a series."""
    affine: NDArray[np.float64] | None
    """From (column, row, slice) to LPS millimetres. Without it, each slice stands alone."""

    def file(self) -> bytes:
        return as_npy(self.pixels) if self.affine is None else as_nifti(self.pixels, self.affine)


class Answer(NamedTuple):
    pixels: Pixels
    entry: Entry


def denoised(
    client: Client,
    target: Volume,
    options: Options = DEFAULTS,
    others: Mapping[str, Volume] | None = None,
) -> Answer:
    """`others` are the guide or the prior, under the name of that option."""
    volumes = {TARGET: target, **(others or {})}
    members = [Member(name, volume.file) for name, volume in volumes.items()]
    options = options.model_copy(update={role: role for role in others or {}})
    [(entry, content)] = (o for o in client.denoise_series(members, options) if o[0].name == TARGET)
    if content is None:
        raise PassedOver(str(entry.code), f"The service did not denoise the scan. {entry.detail}")
    pixels = np.load(io.BytesIO(content)) if target.affine is None else from_nifti(content)
    return Answer(pixels, entry)
