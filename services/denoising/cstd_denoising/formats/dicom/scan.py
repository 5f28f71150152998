"""Classic, Enhanced and mosaic MR images as a scan."""

import hashlib
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.pixels.utils import pixel_array

from cstd_denoising.formats.codes import FileCode
from cstd_denoising.formats.dicom import acquisition, derived, triage, uids
from cstd_denoising.formats.dicom.codec import CODEC
from cstd_denoising.formats.dicom.frames import FrameAttributes, number
from cstd_denoising.formats.dicom.header import inflated_size, parse, text
from cstd_denoising.formats.dicom.mosaic import Mosaic
from cstd_denoising.formats.layout import FrameLayout
from cstd_denoising.formats.limits import Limits
from cstd_denoising.formats.scan import Derivation, Scan, Stored

PIXEL_MODULE = (
    "Rows",
    "Columns",
    "BitsAllocated",
    "BitsStored",
    "PixelRepresentation",
    "PixelData",
)


class DicomScan(Scan):
    media_type = "application/dicom"
    instance: str

    def __init__(self, content: bytes, limits: Limits, *, force: bool) -> None:
        dataset = parse(content, limits, pixels=True)
        if not dataset.get("SOPClassUID"):
            raise FileCode.UNREADABLE.error("The DICOM file is truncated, or has no SOPClassUID.")
        triage.check_class(dataset)
        if missing := [keyword for keyword in PIXEL_MODULE if dataset.get(keyword) is None]:
            raise FileCode.UNREADABLE.error(f"The DICOM file is truncated, or has no {missing[0]}.")
        count = int(dataset.get("NumberOfFrames") or 1)
        limits.check_series(count, count * dataset.Rows * dataset.Columns)
        attributes = [FrameAttributes(dataset, n) for n in range(max(count, 1))]
        triage.check_content(dataset, attributes, force=force)
        if mosaic := Mosaic.of(attributes):
            limits.check_image(mosaic.count, mosaic.rows, mosaic.columns)
        else:
            limits.check_image(count, dataset.Rows, dataset.Columns)
        super().__init__(_decode(content, dataset, count))
        del dataset.PixelData

        self.dataset = dataset
        self.subject = text(dataset, "PatientID") or None
        self.space = text(dataset, "FrameOfReferenceUID") or text(dataset, "StudyInstanceUID")
        self.description = text(dataset, "SeriesDescription")
        self.annotated = text(dataset, "BurnedInAnnotation") == "YES"
        if not text(dataset, "SOPInstanceUID"):
            dataset.SOPInstanceUID = uids.new_uid(hashlib.sha256(content).hexdigest())
        self.instance = text(dataset, "SOPInstanceUID")
        self.padding = _padding(dataset)
        self.layouts = [self._layout(n, frame) for n, frame in enumerate(attributes)]
        if mosaic:
            self.layouts = mosaic.tiles(self.layouts[0])
        self.is_diffusion = any(map(acquisition.is_diffusion, attributes))
        self.unpacked_bytes = inflated_size(content, limits)

    @property
    def value_range(self) -> tuple[float, float]:
        levels = 1 << self.dataset.BitsStored
        return (
            (-levels // 2, levels // 2 - 1) if self.dataset.PixelRepresentation else (0, levels - 1)
        )

    def result_uid(self, derivation: Derivation) -> str:
        return uids.instance_uid(self.dataset, derivation.recipe, self._picture)

    def encode(self, stored: Stored, derivation: Derivation) -> bytes:
        others = [scan.dataset for scan in derivation.drew_on if isinstance(scan, DicomScan)]
        return derived.write(self.dataset, self.result_uid(derivation), stored, derivation, others)

    @cached_property
    def _picture(self) -> str:
        return uids.picture_digest(self.stored, self.layouts)

    def _layout(self, n: int, attributes: FrameAttributes) -> FrameLayout:
        slope, intercept = (
            float(next(iter(attributes.get("PixelValueTransformationSequence", keyword)), default))
            for keyword, default in (("RescaleSlope", 1), ("RescaleIntercept", 0))
        )
        if not (1e-12 < abs(slope) < 1e12 and abs(intercept) < 1e12):
            raise FileCode.UNREADABLE.error(
                "RescaleSlope or RescaleIntercept is 0 or out of range."
            )
        if self.dataset.PhotometricInterpretation == "MONOCHROME1":
            slope, intercept = -abs(slope), abs(slope) * self._white(n)
        index = (n,) if self.stored.ndim == 3 else np.s_[:, :]
        return FrameLayout(
            index,
            _placement(attributes),
            acquisition.kind(attributes),
            acquisition.echo(attributes),
            slope,
            intercept,
            acquisition.moment(attributes),
            number(attributes.get("PixelMeasuresSequence", "SliceThickness")),
        )

    def _white(self, n: int) -> int:
        """The stored value of no signal in MONOCHROME1: the full range's top, if air is near it."""
        frame = self.stored[n] if self.stored.ndim == 3 else self.stored
        low, high = self.padding or (1, 0)
        shown = frame[(frame < low) | (frame > high)]
        least, most = (int(shown.min()), int(shown.max())) if shown.size else (0, 0)
        top = (1 << most.bit_length()) - 1 if most >= 0 else -1
        return top if 2 * (top - most) <= most - least else most


def _decode(content: bytes, dataset: Dataset, count: int) -> Stored:
    pixels = count * dataset.Rows * dataset.Columns
    if dataset.BitsAllocated not in (8, 16, 32) or dataset.get("SamplesPerPixel") != 1:
        raise FileCode.UNREADABLE.error("BitsAllocated must be 8, 16 or 32, and SamplesPerPixel 1.")
    if dataset.file_meta.TransferSyntaxUID not in uid.UncompressedTransferSyntaxes:
        stored = CODEC.decode(content, dataset.file_meta.TransferSyntaxUID, pixels)
    elif len(dataset.PixelData) < pixels * dataset.BitsAllocated // 8:
        raise FileCode.UNREADABLE.error("The DICOM file is truncated: PixelData is too short.")
    else:
        stored = pixel_array(dataset)
    if stored.size != pixels:
        raise FileCode.UNREADABLE.error("PixelData disagrees with Rows, Columns or NumberOfFrames.")
    kind = "i" if dataset.PixelRepresentation else "u"
    return stored.astype(f"<{kind}{dataset.BitsAllocated // 8}", copy=False)


def _padding(dataset: Dataset) -> tuple[int, int] | None:
    ends = [dataset.get(keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    given = [end for end in ends if isinstance(end, int)]
    if dataset.PixelRepresentation:  # Some writers give a negative value the VR US.
        given = [end - 65536 * (end > 32767) for end in given]
    return (min(given), max(given)) if given else None


def _placement(attributes: FrameAttributes) -> NDArray[np.float64] | None:
    try:
        origin, directions, spacing = (
            np.array(attributes.get(*key), np.float64).reshape(shape)
            for *key, shape in (
                ("PlanePositionSequence", "ImagePositionPatient", (1, 3)),
                ("PlaneOrientationSequence", "ImageOrientationPatient", (2, 3)),
                ("PixelMeasuresSequence", "PixelSpacing", (2, 1)),
            )
        )
    except ValueError:
        return None
    placement = np.concatenate([origin, directions[::-1] * spacing])
    sound = (np.abs(placement) < 1e6).all() and np.linalg.norm(np.cross(*placement[1:])) > 1e-9
    return placement if sound else None
