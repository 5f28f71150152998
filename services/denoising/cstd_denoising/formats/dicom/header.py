"""Parsing a DICOM file."""

import io
import zlib
from typing import Any

import pydicom
from pydicom import Dataset, uid
from pydicom.filereader import read_dataset
from pydicom.multival import MultiValue

from cstd_denoising.formats.limits import Limits

# Validation would refuse what scanners really write, and quote patients' names in its warnings.
pydicom.config.settings.reading_validation_mode = pydicom.config.IGNORE
pydicom.config.settings.writing_validation_mode = pydicom.config.IGNORE
pydicom.config.convert_wrong_length_to_UN = True

PREAMBLE = 132
ENHANCED = (uid.EnhancedMRImageStorage, uid.LegacyConvertedEnhancedMRImageStorage)


def is_dicom(content: bytes) -> bool:
    """With a preamble, or starting at once with an element of group 0002 or 0008."""
    bare = content[:2] in (b"\x02\0", b"\x08\0", b"\0\x08") and len(content) > PREAMBLE
    return bare or b"DICM" in (content[128:132], content[:4])


def parse(content: bytes, limits: Limits, *, pixels: bool) -> Dataset:
    inflated_size(content, limits)  # pydicom inflates a data set whole, whatever its size.
    if content.startswith(b"DICM"):
        content = bytes(128) + content
    dataset = pydicom.dcmread(io.BytesIO(content), force=True, stop_before_pixels=not pixels)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        implicit, little = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    if not dataset.get("SOPClassUID") and dataset.file_meta.get("MediaStorageSOPClassUID"):
        dataset.SOPClassUID = dataset.file_meta.MediaStorageSOPClassUID
    dataset.buffer = None  # Or the pixels would be held twice.
    return dataset


def inflated_size(content: bytes, limits: Limits) -> int:
    """What a deflated file unpacks to, or 0 for any other. It stops at the limit."""
    file = io.BytesIO(content)
    file.seek(4 if content.startswith(b"DICM") else PREAMBLE if content[128:132] == b"DICM" else 0)
    meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
    size = 0
    if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        while not inflater.eof and (block := file.read(1 << 10)):  # A megabyte at most.
            size += len(inflater.decompress(block))
            limits.check_bytes(size)
    return size


def values(value: Any) -> list[Any]:
    """An attribute's values as a list, whether it has none, one or several."""
    if isinstance(value, MultiValue | list):
        return list(value)
    return [] if value is None or value == "" else [value]


def text(dataset: Dataset, keyword: str) -> str:
    return "\\".join(map(str, values(dataset.get(keyword)))).strip()
