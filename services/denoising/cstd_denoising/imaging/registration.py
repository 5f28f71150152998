"""Rigid registration of two exams of one patient, whose coordinates need not agree."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from scipy import ndimage

from cstd_denoising.imaging.intensity import Pixels

LEVELS = ((5.0, 2500), (1.7, 8000))  # Millimetres a pixel, and the points that are compared.
SEARCH_STEP = 10.0  # Millimetres between the starts that are tried along the slices' normal.
STARTS = 3  # Of them, that are followed up.
UNIT = 60.0  # Millimetres. In this unit a turn and a shift of one size move tissue about as far.
SHADING = 5  # Pixels of a level, beyond which brightness is taken to be the coil's.
FLAT = 1e-12  # A gradient that ends the search. One of 0, as on a copy, has no direction.
_silencing = threading.Lock()


class Volume(NamedTuple):
    slices: Pixels
    """(Z, H, W), with bright tissue at 1."""
    affine: NDArray[np.float64]
    """(4, 4): from (slice, row, column, 1) to millimetres."""

    @property
    def voxel(self) -> NDArray[np.float64]:
        return np.asarray(np.linalg.norm(self.affine[:3, :3], axis=0))


def register(fixed: Volume, moving: Volume) -> NDArray[np.float64]:
    """(4, 4): from a voxel of `fixed` to the place in `moving` that shows the same anatomy."""
    middle, other_middle = _centre(fixed), _centre(moving)
    normal = moving.affine[:3, 0] / moving.voxel[0]
    # One exam may cover only a part of the other, anywhere along it.
    extents = [len(volume.slices) * volume.voxel[0] for volume in (fixed, moving)]
    reach = int(abs(extents[0] - extents[1]) / 2 / SEARCH_STEP) + 2
    shifts = [other_middle - middle + n * SEARCH_STEP * normal for n in range(-reach, reach + 1)]
    motions = [
        sitk.Euler3DTransform(middle / UNIT, 0, 0, 0, shift / UNIT)
        for shift in (np.zeros(3), *shifts)
    ]

    for level, (millimetres, points) in enumerate(LEVELS):
        images = _detail(fixed, millimetres), _detail(moving, millimetres)
        if level == 0:
            motions.sort(key=lambda motion: _improved(motion, *images, millimetres, points // 3, 4))
        costs = [_improved(m, *images, millimetres, points, 40) for m in motions[:STARTS]]
        motions = [motions[int(np.argmin(costs))]]
    rigid = np.eye(4)
    rigid[:3, :3] = np.reshape(motions[0].GetMatrix(), (3, 3))
    rigid[:3, 3] = np.multiply(motions[0].TransformPoint((0.0, 0.0, 0.0)), UNIT)
    return np.asarray(np.linalg.solve(moving.affine, rigid @ fixed.affine))


def _improved(
    motion: sitk.Euler3DTransform,
    fixed: sitk.Image,
    moving: sitk.Image,
    millimetres: float,
    points: int,
    rounds: int,
) -> float:
    """Moves it towards the best correlation, and returns minus the square of that."""
    method, step = sitk.ImageRegistrationMethod(), millimetres / UNIT
    method.SetNumberOfWorkUnits(1)  # Sums in one order, so that a request gives the same pixels.
    method.SetMetricAsCorrelation()
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentage(min(points / fixed.GetNumberOfPixels(), 1), seed=1)
    method.SetMetricUseFixedImageGradientFilter(False)
    method.SetMetricUseMovingImageGradientFilter(False)
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(step / 2, step / 60, rounds, 0.6, FLAT)
    method.SetInitialTransform(motion, inPlace=True)
    try:
        with _silenced():
            method.Execute(fixed, moving)
    except RuntimeError:  # The two do not overlap from this start.
        return 0
    # A sliver of overlap can correlate by chance.
    overlap = method.GetMetricNumberOfValidPoints() / min(points, fixed.GetNumberOfPixels())
    return float(min(method.GetMetricValue(), 0) * overlap**0.5)


@contextmanager
def _silenced() -> Iterator[None]:
    """ITK warns on standard error of each step without overlap, and has one switch a process."""
    with _silencing:
        before = sitk.ProcessObject.GetGlobalWarningDisplay()
        sitk.ProcessObject.SetGlobalWarningDisplay(False)
        try:
            yield
        finally:
            sitk.ProcessObject.SetGlobalWarningDisplay(before)


def _centre(volume: Volume) -> NDArray[np.float64]:
    sample = volume.slices[:, ::4, ::4]
    place = np.array(ndimage.center_of_mass(sample.clip(0.2, 0.5) - 0.199)) * (1, 4, 4)
    return np.asarray(volume.affine[:3] @ (*place, 1))


def _detail(volume: Volume, millimetres: float) -> sitk.Image:
    """At about this voxel size, and without its shading."""
    factors = np.clip(millimetres / volume.voxel, 1, np.divide(volume.slices.shape, 4).clip(min=1))
    factors = factors.round().astype(int)
    small = sitk.GetArrayFromImage(
        sitk.BinShrink(sitk.GetImageFromArray(volume.slices), factors[::-1].tolist())
    )
    in_plane = np.array([0, 1, 1])
    detail = ndimage.gaussian_filter(small, 0.7 * in_plane, truncate=2)
    image = sitk.GetImageFromArray(
        detail - ndimage.uniform_filter(small, 2 * SHADING * in_plane + 1)
    )
    image.SetSpacing((volume.voxel * factors)[::-1] / UNIT)
    image.SetDirection((volume.affine[:3, :3] / volume.voxel)[:, ::-1].ravel())
    image.SetOrigin(volume.affine[:3] @ (*(factors - 1) / 2, 1) / UNIT)
    return image
