"""Reads folders of clean images as stacks of upright slices."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cstd.export.folders import UNBOUNDED, with_folders
from cstd.training.examples import CROP
from cstd.training.prepare import CleanStack
from cstd_denoising.formats.nifti import NiftiScan
from cstd_denoising.formats.reading import read_series, subject_of
from cstd_denoising.formats.scan import Frame, Scan
from cstd_denoising.formats.series import group
from cstd_denoising.formats.stacks import Stack, arrange

NEARLY_ISOTROPIC = 1.3
FEWEST_VALUES = 32  # A file with fewer is a mask.


def clean_stacks(paths: Iterable[Path], *, every_plane: bool) -> Iterator[CleanStack]:
    """What is no MR image is passed over. With `every_plane`, isotropic NIfTI is cut three ways."""
    for path in paths:
        with ExitStack() as open_files:
            for series in group(with_folders(path, open_files), UNBOUNDED):
                scans, _ = read_series(series.members, UNBOUNDED)
                frames = [f for scan in scans.values() for f in _frames(scan, every_plane)]
                for stack in arrange(frames):
                    pixels = np.stack([frame.pixels() for frame in stack.frames])
                    if len(np.unique(pixels[len(pixels) // 2])) >= FEWEST_VALUES:
                        name = series.members[0].name
                        subject = subject_of(stack.frames[0].scan, name)
                        yield CleanStack(subject, name, pixels, _affine(stack))


def _affine(stack: Stack) -> NDArray[np.float64]:
    affine = np.eye(4)
    if len(stack.geometries):
        normal, down, right = stack.axes
        step = np.median(np.diff(stack.coordinates[:, 0])) if len(stack.frames) > 1 else 1
        affine[:3] = np.stack([right, down, normal * step, stack.geometries[0, 0]], 1)
    return affine


def _frames(scan: Scan, every_plane: bool) -> list[Frame]:
    if every_plane and isinstance(scan, NiftiScan) and scan.stored.ndim > 2:
        thick = scan.voxel.max() > NEARLY_ISOTROPIC * scan.voxel.min()
        if not thick and min(scan.stored.shape[:3]) >= CROP // 2:
            return [
                Frame(scan, layout) for axis in (2, 1, 0) for layout in scan.layouts_across(axis)
            ]
    return scan.frames
