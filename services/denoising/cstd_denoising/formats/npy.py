"""NumPy's .npy. With no geometry, its slices stand alone."""

import io
import math
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from cstd_denoising.formats.codes import FileCode
from cstd_denoising.formats.layout import FrameLayout
from cstd_denoising.formats.limits import LEAST_SIDE, Limits
from cstd_denoising.formats.scan import Derivation, Scan, Stored, check_type

SHORTER = 1.5  # An axis that is this much shorter than two others counts their slices.
ROUGHER = 1.3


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
        plane = _plane_by_shape(axes, dtype)
        rows, columns = (axes[n] for n in plane or (-2, -1))
        limits.check_image(math.prod(axes) // max(rows * columns, 1), rows, columns)
        values = np.frombuffer(content, dtype, math.prod(shape), file.tell())
        super().__init__(values.reshape(shape, order="F" if by_column else "C"))
        if plane is None:
            plane = _plane_by_values(self.stored.reshape(axes))
            rows, columns = (axes[n] for n in plane)
            limits.check_image(math.prod(axes) // (rows * columns), rows, columns)
        places: list[Sequence[int | slice]] = [
            [slice(None)] if n in plane else range(side) for n, side in enumerate(axes)
        ]
        self.layouts = [FrameLayout((*at, *channel)) for at in product(*places)]

    def encode(self, stored: Stored, derivation: Derivation) -> bytes:
        return as_npy(stored)


def as_npy(array: Stored) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def _plane_by_shape(sides: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[int, int] | None:
    """A slice's axes: the last two as NumPy and torch have it, or the first two as in nibabel."""
    count = len(sides)
    first, last = (0, 1), (count - 2, count - 1)
    if count == 2:
        return first
    if dtype == np.uint8 and sides[-1] in (3, 4):
        detail = f"Bytes of shape {sides} may be colour. Put a slice in the last two axes."
        raise FileCode.AMBIGUOUS_AXES.error(detail)
    planes = [last, first, (0, 2)] if count == 3 else [last, first]
    narrowest = {plane: min(sides[n] for n in plane) for plane in planes}
    best, second, *_ = sorted(planes, key=narrowest.__getitem__, reverse=True)
    least = narrowest[second]
    if narrowest[best] >= SHORTER * least or least < LEAST_SIDE:
        return best
    square = [plane for plane in (last, first) if sides[plane[0]] == sides[plane[1]]]
    if len(square) == 1:
        return square[0]
    if count > 3:
        detail = (
            f"In an array of shape {sides}, a slice may be the first two axes or the last two. "
            "Save it as NIfTI, or as (slices, rows, columns)."
        )
        raise FileCode.AMBIGUOUS_AXES.error(detail)
    return None


def _plane_by_values(volume: Stored) -> tuple[int, int]:
    """Slices differ more than rows do. If they don't, it is a volume that any plane suits."""
    middle = volume[:, volume.shape[1] // 4 :: max(volume.shape[1] // 4, 1)]
    sample = np.nan_to_num(middle.astype(np.float64))
    along_first, along_last = (np.abs(np.diff(sample, axis=axis)).mean() for axis in (0, 2))
    return (0, 1) if along_last > ROUGHER * along_first else (1, 2)
