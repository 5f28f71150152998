"""Reads the repetitions of one scan from files, folders, or the volumes of one series."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cstd.evaluation.paths import matches
from cstd.export.folders import UNBOUNDED, files_in
from cstd_denoising.formats.codes import FileCode
from cstd_denoising.formats.reading import read_series
from cstd_denoising.formats.scan import Scan
from cstd_denoising.formats.series import group
from cstd_denoising.formats.stacks import Stack, arrange
from cstd_denoising.imaging.intensity import Pixels
from cstd_shared.codes import RequestCode
from cstd_shared.errors import CstdError, InvalidInput

SAME_SIZE = 0.01  # Relative.
_invalid = RequestCode.INVALID_REQUEST.error


@dataclass(frozen=True)
class Repetition:
    label: str
    pixels: Pixels
    """(volumes, slices, H, W), upright, with the volumes in the order of acquisition."""
    voxel: NDArray[np.float64] | None
    """Millimetres to the next column, row and slice, where the files say."""
    subject: str | None = None
    is_diffusion: bool = False
    has_echoes: bool = False

    def split(self, runs: int) -> list["Repetition"]:
        size, rest = divmod(len(self.pixels), runs)
        if rest:
            raise _invalid(f"{self.label} has {len(self.pixels)} volumes, not {runs} equal runs.")
        part = "run" if size > 1 else "volume"
        return [
            replace(self, label=f"{self.label}, {part} {n}", pixels=pixels)
            for n, pixels in enumerate(np.split(self.pixels, runs), 1)
        ]


def read_repetitions(patterns: Sequence[str], runs: int | None, *, force: bool) -> list[Repetition]:
    """Each series is `runs` repetitions: by default one, or all volumes of a lone series."""
    found = [series for pattern in patterns for series in _named_by(pattern, force)]
    if runs is None and len(found) == 1:
        if found[0].is_diffusion:
            raise _invalid(
                "The volumes of a diffusion series do not repeat each other. Give a second "
                "series, or say with --runs how many times this one runs through its protocol."
            )
        runs = len(found[0].pixels)
    repetitions = [run for one in found for run in (one.split(runs) if runs else [one])]
    _check(repetitions)
    return repetitions


def _check(repetitions: list[Repetition]) -> None:
    first, *others = repetitions
    if not others:
        raise _invalid("One scan cannot judge itself. Give two or more repetitions.")
    for other in others:
        sizes = [np.ones(3) if one.voxel is None else one.voxel for one in (first, other)]
        if other.pixels.shape != first.pixels.shape or not np.allclose(
            sizes[0], sizes[1], SAME_SIZE
        ):
            raise _invalid(
                f"Repetitions have one matrix and voxel size, but {first.label} is "
                f"{describe(first)} and {other.label} is {describe(other)}."
            )
    for one, other in combinations(repetitions, 2):
        if np.array_equal(one.pixels, other.pixels):
            raise _invalid(f"{one.label} and {other.label} are copies, not two acquisitions.")


def describe(repetition: Repetition) -> str:
    volumes, slices, rows, columns = repetition.pixels.shape
    text = f"{columns}×{rows}×{slices} voxels"
    if repetition.voxel is not None:
        sides = repetition.voxel[: 2 + (slices > 1)]
        text += f" of {'×'.join(f'{side:.3g}' for side in sides)} mm"
    return f"{text} in {volumes} volumes" if volumes > 1 else text


def _named_by(pattern: str, force: bool) -> list[Repetition]:
    passed_over: list[CstdError] = []
    found = [one for path in matches(pattern) for one in _series_in(path, passed_over, force)]
    if not found:
        cause = "".join(f" {error}" for error in passed_over[:1])
        raise FileCode.EMPTY.error(f"There is no MR image to denoise in {pattern}.{cause}")
    kinds = {(one.voxel is None, one.pixels.shape) for one in found}
    if len(found) > 1 and kinds == {(True, (1, 1, *found[0].pixels.shape[2:]))}:
        slices = np.concatenate([one.pixels for one in found], 1)  # Such as a folder of PNG.
        return [Repetition(Path(pattern).name, slices, None)]
    return found


def _series_in(path: Path, passed_over: list[CstdError], force: bool) -> Iterator[Repetition]:
    with ExitStack() as open_files:
        for series in group(files_in(path, open_files), UNBOUNDED):
            scans, rejected = read_series(series.members, UNBOUNDED, force=force)
            for member, error in rejected.items():
                if isinstance(error, InvalidInput) and error.code != str(FileCode.EMPTY):
                    raise InvalidInput(error.code, f"{member.name}: {error}")
            passed_over += rejected.values()
            if scans:
                file = path / series.members[0].name if path.is_dir() else path
                images = [scan for scan in scans.values() if scan.layouts]
                yield _repetition((file if len(images) == 1 else file.parent).name, images)


def _repetition(name: str, scans: list[Scan]) -> Repetition:
    label = f"{name} ({scans[0].description})" if scans[0].description else name
    stacks = arrange(frame for scan in scans for frame in scan.frames)
    frames = [frame for stack in stacks for frame in stack.frames]
    placed = all(frame.geometry is not None for frame in frames)
    volumes = [stack.frames for stack in stacks] if placed else [frames]
    sizes = {(len(volume), frame.shape) for volume in volumes for frame in volume}
    if len(sizes) > 1 or (placed and not all(_in_one_place(stacks[0], s) for s in stacks)):
        raise _invalid(f"{label} lacks slices in some volumes, or its slices are not one stack.")
    return Repetition(
        label,
        np.array([[frame.pixels() for frame in volume] for volume in volumes]),
        _voxel(stacks[0]) if placed else None,
        scans[0].subject,
        any(scan.is_diffusion for scan in scans),
        len({frame.layout.echo for frame in frames}) > 1,
    )


def _in_one_place(first: Stack, other: Stack) -> bool:
    """Nearly, since a scanner may follow the patient's motion."""
    offset = (other.geometries[0, 0] - first.geometries[0, 0]) @ first.axes[0]
    alike = np.allclose(other.axes[0], first.axes[0], atol=0.1)
    return bool(alike and abs(offset) < _voxel(first)[2] / 2)


def _voxel(stack: Stack) -> NDArray[np.float64]:
    pixel, steps = np.linalg.norm(stack.axes[:0:-1], axis=1), np.diff(stack.coordinates[:, 0])
    return np.append(pixel, np.median(steps) if len(steps) else pixel.max())
