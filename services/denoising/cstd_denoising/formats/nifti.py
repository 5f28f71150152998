"""NIfTI-1 and NIfTI-2. The result has the source's header and extensions, with our mark."""

import gzip
import math

import nibabel
import numpy as np
from numpy.typing import NDArray

from cstd_denoising.formats.codes import FileCode
from cstd_denoising.formats.layout import FrameLayout
from cstd_denoising.formats.limits import Limits
from cstd_denoising.formats.scan import (
    MARK,
    Derivation,
    Scan,
    Stored,
    check_type,
)

MILLIMETRES = {1: 1000.0, 3: 0.001}  # By the code of the unit: metres and microns.
RAS_TO_LPS = np.array([[-1.0], [-1.0], [1.0]])
THICKER = 1.2  # An axis whose voxels are this much longer than the third's holds the slices.


def header_class(content: bytes) -> type[nibabel.Nifti1Header] | None:
    if content[344:348] == b"n+1\0":
        return nibabel.Nifti1Header
    return nibabel.Nifti2Header if content[4:8] == b"n+2\0" else None


class NiftiScan(Scan):
    def __init__(
        self, content: bytes, kind: type[nibabel.Nifti1Header], limits: Limits, *, gzipped: bool
    ) -> None:
        self._header = header = kind(content[: kind.sizeof_hdr], check=False)
        self._gzipped = gzipped
        self.media_type = "application/gzip" if gzipped else "application/x-nifti"
        if MARK.encode() in header["descrip"].item():
            raise FileCode.OWN_OUTPUT.error()
        if header["intent_code"]:
            raise FileCode.DERIVED_MAP.error("Its intent_code marks it as statistics or labels.")
        shape, dtype = header.get_data_shape(), header.get_data_dtype()
        check_type(dtype)
        if len(shape) < 2:
            raise FileCode.NOT_AN_IMAGE.error(f"An array of shape {shape} is not an image.")
        self._grid = (*shape, 1)[: max(len(shape), 3)]
        unit = MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1.0)
        self._affine = header.get_best_affine()[:3] * RAS_TO_LPS * unit
        self.voxel = np.linalg.norm(self._affine[:, :3], axis=0)
        thickness = np.nan_to_num(self.voxel) * (1, 1, THICKER)
        axis = self._grid.index(1) if 1 in self._grid[:3] else 2 - int(thickness[::-1].argmax())
        rows, columns = (side for n, side in enumerate(self._grid[:3]) if n != axis)
        limits.check_image(math.prod(shape) // max(rows * columns, 1), rows, columns)

        start = max(header.get_data_offset(), kind.single_vox_offset)
        self._extensions = content[kind.sizeof_hdr : start]
        values = np.frombuffer(content, dtype, math.prod(shape), start)
        super().__init__(values.reshape(shape, order="F"))
        self.layouts = self.layouts_across(axis)

    def layouts_across(self, axis: int) -> list[FrameLayout]:
        slope, intercept = self._header.get_slope_inter()
        layouts = []
        for time in np.ndindex(self._grid[3:]):
            for position in range(self._grid[axis]):
                index: list[int | slice] = [slice(None), slice(None), *time]
                index.insert(axis, position)
                layouts.append(
                    FrameLayout(
                        tuple(index[: self.stored.ndim]),
                        self._placement(axis, position),
                        stack=time,
                        slope=slope or 1.0,
                        intercept=intercept or 0.0,
                    )
                )
        return layouts

    def _placement(self, axis: int, position: int) -> NDArray[np.float64] | None:
        steps = self._affine[:, :3].T
        if not (np.isfinite(self._affine).all() and abs(np.linalg.det(steps)) > 1e-9):
            return None
        return np.stack([self._affine[:, 3] + position * steps[axis], *np.delete(steps, axis, 0)])

    def encode(self, stored: Stored, derivation: Derivation) -> bytes:
        header = self._header.copy()
        kept = header["descrip"].item()[: 78 - len(MARK)]
        header["descrip"] = b";".join(filter(None, [kept, MARK.encode()]))
        content = b"".join([header.binaryblock, self._extensions, stored.tobytes("F")])
        return gzip.compress(content, 1, mtime=0) if self._gzipped else content
