"""NIfTI-1, NIfTI-2 and Analyze. The result has the source's header, with our mark."""

import gzip
import math
from typing import NamedTuple

import nibabel
import numpy as np
from numpy.typing import NDArray

from cstd_denoising.formats.codes import FileCode
from cstd_denoising.formats.layout import FrameLayout
from cstd_denoising.formats.limits import LEAST_SIDE, Limits
from cstd_denoising.formats.scan import MARK, Derivation, Scan, Stored, check_type

MILLIMETRES = {1: 1000.0, 3: 0.001}  # By the code of the unit: metres and microns.
RAS_TO_LPS = np.array([[-1.0], [-1.0], [1.0]])
IMAGE_INTENTS = (0, 2001)  # None, and TIME_SERIES.
NOT_IN_ANALYZE = ("dim_info", "intent_code", "xyzt_units", "qform_code", "sform_code")
# Ratios that mark the slices' axis: of its voxels' length, and of the other sides to its own.
THICKER, MUCH_THICKER, MUCH_SHORTER = 1.2, 2, 3
DESCRIP_LENGTH = 79


class File(NamedTuple):
    content: bytes
    gzipped: bool

    @property
    def media_type(self) -> str:
        return "application/gzip" if self.gzipped else "application/x-nifti"

    def like(self, *pieces: bytes | memoryview) -> bytes:
        content = b"".join(pieces)
        return gzip.compress(content, 1, mtime=0) if self.gzipped else content


def is_single(content: bytes) -> bool:
    return content[344:348] == b"n+1\0" or content[4:8] == b"n+2\0"


def is_pair_header(content: bytes) -> bool:
    sizes = {int.from_bytes(content[:4], order) for order in ("little", "big")}
    return content[4:8] == b"ni2\0" or (348 in sizes and len(content) >= 348)


class PairHeader(Scan):
    """The .hdr of a pair. Its slices are in the .img."""

    def __init__(self, file: File) -> None:
        super().__init__(np.zeros(0, np.uint8))
        self._file, self.media_type, self.layouts = file, file.media_type, []

    def encode(self, stored: Stored, derivation: Derivation) -> bytes:
        return self._file.like(_marked(self._file.content, derivation))


class NiftiScan(Scan):
    def __init__(self, file: File, limits: Limits, pair_header: bytes | None = None) -> None:
        self._header = header = _understood(pair_header or file.content)
        self._in_pair, self.media_type = bool(pair_header), file.media_type
        if MARK.encode() in header["descrip"].item():
            raise FileCode.OWN_OUTPUT.error()
        if int(header["intent_code"]) not in IMAGE_INTENTS:
            raise FileCode.DERIVED_MAP.error("Its intent_code marks it as statistics or labels.")
        shape, dtype = header.get_data_shape(), header.get_data_dtype()
        check_type(dtype)
        if len(shape) < 2:
            raise FileCode.NOT_AN_IMAGE.error(f"An array of shape {shape} is not an image.")
        self._grid = (*shape, 1)[: max(len(shape), 3)]
        unit = MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1.0)
        self._affine = header.get_best_affine()[:3] * RAS_TO_LPS * unit
        self.voxel = np.linalg.norm(self._affine[:, :3], axis=0)
        axis = _slice_axis(self._grid[:3], np.nan_to_num(self.voxel), header.get_dim_info()[2])
        rows, columns = (side for n, side in enumerate(self._grid[:3]) if n != axis)
        limits.check_image(math.prod(shape) // max(rows * columns, 1), rows, columns)

        start = max(header.get_data_offset(), 0 if pair_header else header.single_vox_offset)
        self._head = file._replace(content=file.content[:start])
        values = np.frombuffer(file.content, dtype, math.prod(shape), start)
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
        head = self._head.content if self._in_pair else _marked(self._head.content, derivation)
        return self._head.like(head, stored.ravel("F").data)


def _header(content: bytes) -> nibabel.Nifti1Header:
    second = content[4:8] in (b"n+2\0", b"ni2\0")
    kind: type[nibabel.Nifti1Header] = nibabel.Nifti2Header if second else nibabel.Nifti1Header
    return kind(content[: kind.sizeof_hdr], check=False)


def _understood(content: bytes) -> nibabel.Nifti1Header:
    """The header, with what writers leave unset taken as the standard says that readers should."""
    header = _header(content)
    if header["magic"] not in (header.single_magic, header.pair_magic):
        for field in NOT_IN_ANALYZE:  # It has other things in their places.
            header[field] = 0
    if np.isnan(header["scl_inter"]):
        header["scl_inter"] = 0
    sides = header["pixdim"]
    sides[0] = -1 if sides[0] < 0 else 1
    sides[1:4] = np.where(sides[1:4] == 0, 1, np.abs(sides[1:4]))
    return header


def _slice_axis(sides: tuple[int, ...], voxel: NDArray[np.float64], stated: int | None) -> int:
    """The first of the signs that leaves slices large enough to denoise."""
    grid = np.array(sides)
    thickest, shortest = 2 - int(voxel[::-1].argmax()), 2 - int(grid[::-1].argmin())
    signs = (
        stated,
        thickest if voxel[thickest] >= MUCH_THICKER * np.delete(voxel, thickest).max() else None,
        shortest if MUCH_SHORTER * grid[shortest] <= np.delete(grid, shortest).min() else None,
        thickest if voxel[thickest] > THICKER * voxel[2] else 2,
    )
    fit = (axis for axis in signs if axis is not None and np.delete(grid, axis).min() >= LEAST_SIDE)
    return next(fit, shortest)


def _marked(head: bytes, derivation: Derivation) -> bytes:
    """With the derivation in `descrip`, after as many of its own fields as still fit whole."""
    header = _header(head)
    ours = f"{MARK} {derivation.model} strength={derivation.strength:.3g}".encode()
    fields = header["descrip"].item().partition(b"\0")[0].split(b";")
    while fields and len(b";".join([*fields, ours])) > DESCRIP_LENGTH:
        fields.pop()
    header["descrip"] = b";".join(filter(None, [*fields, ours]))[:DESCRIP_LENGTH]
    return bytes(header.binaryblock) + head[header.sizeof_hdr :]
