"""NumPy's .npy. The last two axes are a slice; with no geometry, slices stand alone."""

import io
import math

import numpy as np
from numpy.lib import format as npy_format

from cstd_denoising.formats.codes import FileCode
from cstd_denoising.formats.layout import FrameLayout
from cstd_denoising.formats.limits import Limits
from cstd_denoising.formats.scan import Derivation, Scan, Stored, check_type


class NpyScan(Scan):
    media_type = "application/x-npy"

    def __init__(self, content: bytes, limits: Limits) -> None:
        file = io.BytesIO(content)
        old = npy_format.read_magic(file) == (1, 0)
        header = npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0
        shape, by_column, dtype = header(file)
        check_type(dtype)
        channel = (0,) * (len(shape) > 2 and shape[-1] == 1)
        axes = shape[: len(shape) - len(channel)]
        if len(axes) < 2:
            raise FileCode.NOT_AN_IMAGE.error(f"An array of shape {shape} is not an image.")
        limits.check_image(math.prod(axes[:-2]), *axes[-2:])
        values = np.frombuffer(content, dtype, math.prod(shape), file.tell())
        super().__init__(values.reshape(shape, order="F" if by_column else "C"))
        self.layouts = [FrameLayout((*at, *np.s_[:, :], *channel)) for at in np.ndindex(axes[:-2])]

    def encode(self, stored: Stored, derivation: Derivation) -> bytes:
        return as_npy(stored)


def as_npy(array: Stored) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()
