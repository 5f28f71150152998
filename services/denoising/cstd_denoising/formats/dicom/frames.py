"""Looking an attribute up for one frame, in a classic or an Enhanced object."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from pydicom import Dataset

from cstd_denoising.formats.dicom.header import text, values
from cstd_denoising.formats.dicom.vendors import BINARY, PHILIPS_FRAME, SIEMENS_FRAME, Private


class FrameAttributes:
    """A frame's own functional groups, else the shared ones, else the data set's attributes."""

    def __init__(self, dataset: Dataset, frame: int) -> None:
        own = dataset.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]
        self._groups = [*own, *dataset.get("SharedFunctionalGroupsSequence", [])]
        self.dataset, self.frame = dataset, frame

    def get(self, *path: str) -> list[Any]:
        """`path` is the functional group, any sequences inside it, and the attribute."""
        items = self._groups
        for sequence in path[:-1]:
            items = [item for holder in items for item in holder.get(sequence) or []]
        for item in (*items, self.dataset):
            if found := values(item.get(path[-1])):
                return found
        return []

    def private(self, attribute: Private) -> list[Any]:
        """Empty if another vendor made the image."""
        if attribute.maker != self._maker:
            return []
        for holder in self._private_holders:
            if attribute.tag in holder:
                value = holder[attribute.tag].value
                return _unpacked(value, attribute) if isinstance(value, bytes) else values(value)
        return []

    @cached_property
    def _maker(self) -> str | None:
        found = re.search("^GE|SIEMENS|PHILIPS", text(self.dataset, "Manufacturer").upper())
        return found[0] if found else None

    @cached_property
    def _private_holders(self) -> list[Dataset]:
        holders = []
        for holder in (*self._groups, self.dataset):
            holders.append(holder)
            for tag in (PHILIPS_FRAME, SIEMENS_FRAME):
                if tag in holder and holder[tag].VR == "SQ":
                    holders += holder[tag].value
        return holders


def number(found: Iterable[Any]) -> float:
    """The first of an attribute's values, or 0 if that is missing or no number."""
    with suppress(StopIteration, TypeError, ValueError):
        if math.isfinite(first := float(next(iter(found)))):
            return first
    return 0.0


def _unpacked(value: bytes, attribute: Private) -> list[Any]:
    if attribute not in BINARY:
        return [part.strip(" \0") for part in value.decode("latin-1").split("\\")]
    dtype = np.dtype(BINARY[attribute])
    return list(np.frombuffer(value, dtype, len(value) // dtype.itemsize).tolist())
