"""Denoises an array or a nibabel image in this process, through the service's own pipeline."""

import io
from collections.abc import Sequence
from functools import cache
from threading import Lock
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, TypeVar, Unpack, cast

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from cstd.extras import require
from cstd_denoising.formats.codes import FileCode
from cstd_denoising.formats.containers import Member
from cstd_denoising.formats.scan import check_type
from cstd_denoising.options import Options
from cstd_shared.codes import RequestCode
from cstd_shared.errors import describe

if TYPE_CHECKING:
    from nibabel import Nifti1Image
    from nibabel.spatialimages import SpatialImage

    from cstd_denoising.pipeline import Pipeline

Scanned: TypeAlias = "NDArray[Any] | SpatialImage"
Same = TypeVar("Same", bound=Scanned)
UNKNOWN_VOXEL = (1.0, 1.0, 1000.0)  # So far apart that each slice stands alone.
_loading = Lock()


class Keywords(TypedDict, total=False):
    """The fields of `Options` that need no library. A guide and a prior are given as images."""

    strength: float
    sigma: float | None
    neighbours: bool
    guide: "Scanned | Literal['echo', 'none'] | None"
    prior: "Scanned | None"
    series: Literal["auto", "diffusion", "time", "none"]
    floor: Literal["auto", "keep"]
    force: bool
    output: Literal["image", "noise"]


def denoise(
    image: Same, voxel_size: float | Sequence[float] | None = None, **options: Unpack[Keywords]
) -> Same:
    """Returns the same kind of object, of the same shape and data type.

    An array is in nibabel's order: column, row, slice, volume. `voxel_size` gives its first three
    axes in millimetres, and without it no slice draws on its neighbours. A nibabel image brings
    its own geometry. The errors are those of `cstd_shared.errors`.
    """
    require("denoising")
    import nibabel

    from cstd_denoising.metrics import Timing

    is_image = isinstance(image, nibabel.spatialimages.SpatialImage)
    source = _as_nifti(image, voxel_size)
    files, named = {"image": source}, dict[str, Any](options)
    for role in ("guide", "prior"):
        if isinstance(other := named.pop(role, None), str):
            named[role] = other
        elif other is not None:
            named[role] = role
            files[role] = _as_nifti(other, voxel_size, source.affine if is_image else None)
    try:
        asked = Options(**named)
    except ValidationError as error:
        raise RequestCode.INVALID_REQUEST.error(describe(error.errors())) from None
    if asked.reference not in ("auto", "none"):
        raise RequestCode.INVALID_REQUEST.error("reference: this call has no library.")

    members = [Member(name, file.to_bytes().__bytes__) for name, file in files.items()]
    with _loading:
        pipeline = _pipeline()
    outcome, *_ = pipeline.denoise(members, asked, Timing())
    if outcome.result is None:
        raise outcome.error or FileCode.EMPTY.error()
    return cast(Same, _like(image, source, outcome.result.content, asked))


@cache
def _pipeline() -> "Pipeline":
    from cstd_denoising.assembly import without_library
    from cstd_denoising.settings import Settings

    return without_library(Settings(host="127.0.0.1"))  # Nothing listens, so no key is needed.


def _as_nifti(
    image: Scanned, voxel_size: float | Sequence[float] | None, affine: NDArray[Any] | None = None
) -> "Nifti1Image":
    """The values that the caller sees, in floating point, so that `sigma` is in those too."""
    import nibabel

    header, values = None, np.asarray(getattr(image, "dataobj", image))
    if isinstance(image, nibabel.spatialimages.SpatialImage):
        if voxel_size is not None:
            raise RequestCode.INVALID_REQUEST.error("voxel_size: a nibabel image has its own.")
        header = image.header if isinstance(image.header, nibabel.Nifti1Header) else None
        affine = image.affine
    else:
        affine = np.diag([*_voxel(voxel_size), 1]) if affine is None else affine
    check_type(values.dtype)
    if not 2 <= values.ndim <= 7 or not values.size:
        raise FileCode.NOT_AN_IMAGE.error(f"An array of shape {values.shape} is not an image.")
    kind = nibabel.Nifti2Image if isinstance(header, nibabel.Nifti2Header) else nibabel.Nifti1Image
    stored = np.result_type(values.dtype, "f4")
    values = values.astype(stored, copy=False) if values.dtype.kind == "f" else values
    nifti: Nifti1Image = cast(Any, kind)(values, affine, header, dtype=stored)
    if header is None and voxel_size is None and isinstance(image, np.ndarray):
        nifti.header.set_dim_info(slice=2)
    return nifti


def _voxel(voxel_size: float | Sequence[float] | None) -> NDArray[np.float64]:
    given = np.ravel(UNKNOWN_VOXEL if voxel_size is None else voxel_size).astype(float)
    if not (1 <= len(given) <= 4 and (given[:3] > 0).all() and np.isfinite(given).all()):
        raise RequestCode.INVALID_REQUEST.error("voxel_size: give up to three lengths above 0.")
    return np.append(np.repeat(given, 3) if len(given) == 1 else given, UNKNOWN_VOXEL[2])[:3]


def _like(image: Scanned, source: "Nifti1Image", content: bytes, options: Options) -> Scanned:
    import nibabel

    values: NDArray[Any]
    if options.output == "noise":
        values, mark = np.load(io.BytesIO(content)), None
    else:
        result = type(source).from_bytes(content)
        values, mark = np.asarray(result.dataobj).copy(), result.header["descrip"]
        dtype = np.asarray(image if isinstance(image, np.ndarray) else source.dataobj).dtype
        if dtype.kind != "f":
            values = values.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        values = values.astype(dtype, copy=False)
    if not isinstance(image, nibabel.spatialimages.SpatialImage):
        return values
    same = type(image)(values, image.affine, image.header)
    if mark is None:
        same.set_data_dtype(values.dtype)
    elif isinstance(same.header, nibabel.Nifti1Header):
        same.header["descrip"] = mark
    return same
