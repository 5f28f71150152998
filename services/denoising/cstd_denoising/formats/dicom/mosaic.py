"""Siemens mosaics: the slices of a volume as the tiles of one picture, row by row."""

import math
import struct
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from cstd_denoising.formats.dicom.codes import DicomCode
from cstd_denoising.formats.dicom.frames import FrameAttributes, number
from cstd_denoising.formats.dicom.vendors import Private
from cstd_denoising.formats.layout import FrameLayout

TERM = "MOSAIC"


@dataclass(frozen=True)
class Mosaic:
    count: int
    across: int
    """Tiles in a row or a column. Those past `count` are unused."""
    rows: int
    columns: int
    spacing: float
    direction: list[float]
    """In which the tiles follow each other, or empty if the header does not say."""

    @classmethod
    def of(cls, frames: list[FrameAttributes]) -> "Mosaic | None":
        frame, dataset = frames[0], frames[0].dataset
        if TERM not in frame.get("ImageType"):
            return None
        csa = _csa_header(dataset)
        count = int(
            number(frame.private(Private.SIEMENS_TILES))
            or number(csa.get("NumberOfImagesInMosaic", []))
        )
        if count < 1:
            raise DicomCode.MOSAIC.error(
                "Neither (0019,100A) nor the CSA image header gives the mosaic's number of slices."
            )
        across = math.ceil(math.sqrt(count))
        if len(frames) > 1 or dataset.Rows % across or dataset.Columns % across:
            raise DicomCode.MOSAIC.error(f"The mosaic does not divide into {count} slices.")
        spacing = number(frame.get("SpacingBetweenSlices")) or number(frame.get("SliceThickness"))
        direction = [number([value]) for value in csa.get("SliceNormalVector", [])]
        rows, columns = dataset.Rows // across, dataset.Columns // across
        return cls(count, across, rows, columns, abs(spacing), direction)

    def tiles(self, whole: FrameLayout) -> list[FrameLayout]:
        layouts = []
        for n, placement in enumerate(self._placements(whole.placement)):
            top, left = n // self.across * self.rows, n % self.across * self.columns
            index = np.s_[top : top + self.rows, left : left + self.columns]
            moment = whole.moment._replace(frame=n)
            layouts.append(replace(whole, index=index, placement=placement, moment=moment))
        return layouts

    def _placements(self, whole: NDArray[np.float64] | None) -> list[NDArray[np.float64] | None]:
        if whole is None or not 0 < self.spacing < 1e6:
            return [None] * self.count
        corner, steps = whole[0], whole[1:]
        # The header places the whole picture as if it were one slice about the first tile's centre.
        first = corner + (self.across - 1) / 2 * np.array([self.rows, self.columns]) @ steps
        normal = np.cross(*steps)
        # Unless told, Siemens counts slices towards the patient's left, back or head.
        told = len(self.direction) == 3 and normal @ self.direction
        onward = normal * np.sign(told or normal[np.abs(normal).argmax()])
        step = self.spacing * onward / np.linalg.norm(onward)
        return [np.stack([first + n * step, *steps]) for n in range(self.count)]


def _csa_header(dataset: Dataset) -> dict[str, list[Any]]:
    """Empty if it is missing, or if an anonymiser has overwritten it."""
    with warnings.catch_warnings(action="ignore"):  # The package warns of its other modules.
        from nibabel.nicom import csareader  # A client has no nibabel.

    with suppress(csareader.CSAError, AssertionError, TypeError, ValueError, struct.error):
        if header := csareader.get_csa_header(dataset, "image"):
            return {name: tag["items"] for name, tag in header["tags"].items()}
    return {}
