"""DICOM's rules for a derived image (PS3.3 C.7.6.1, C.8.13, C.12.1.1.5)."""

import io
from copy import deepcopy
from importlib.metadata import version

import numpy as np
from pydicom import Dataset, dcmwrite, uid
from pydicom.dataset import FileMetaDataset

from cstd_denoising.formats.dicom import mosaic, triage
from cstd_denoising.formats.dicom.header import ENHANCED, text, values
from cstd_denoising.formats.dicom.uids import new_uid, series_uid
from cstd_denoising.formats.dicom.vendors import PHILIPS_FRAME
from cstd_denoising.formats.scan import MARK, Derivation, Stored

VERSION = version("cstd")
SUFFIX = " CSTD"
SERIES_NUMBER_OFFSET = 1000
# Statements about the source's pixels, bytes or creation, which the result would make false.
OUTDATED = (
    *("SmallestImagePixelValue", "LargestImagePixelValue", "IconImageSequence"),
    *("SmallestPixelValueInSeries", "LargestPixelValueInSeries", "DataSetTrailingPadding"),
    *("DigitalSignaturesSequence", "MACParametersSequence", "InstanceCreatorUID"),
    *("InstanceCreationDate", "InstanceCreationTime", "PlanarConfiguration"),
    *("ExtendedOffsetTable", "ExtendedOffsetTableLengths", "EncapsulatedPixelDataValueTotalLength"),
)
WORD_BYTES = {"OW": 2, "OF": 4, "OL": 4, "OD": 8, "OV": 8}
SMOOTHING = ("113087", "Smoothing")  # No code means denoising; this is the nearest.
SOURCE = ("121322", "Source image for image processing operation")
PROCESSING_EQUIPMENT = ("109102", "Processing Equipment")


def write(
    source: Dataset, instance: str, stored: Stored, derivation: Derivation, drew_on: list[Dataset]
) -> bytes:
    """`instance` is the result's UID. `source` has no PixelData, and is left as it is."""
    dataset = _little_endian_copy(source)
    for keyword in OUTDATED:
        if keyword in dataset:
            delattr(dataset, keyword)
    if triage.is_lossy(source):
        dataset.LossyImageCompression = "01"
    dataset.SOPInstanceUID = instance
    dataset.SeriesInstanceUID = series = series_uid(source, derivation.recipe)
    for keyword in ("ConcatenationUID", "SOPInstanceUIDOfConcatenationSource"):
        if keyword in dataset:
            setattr(dataset, keyword, new_uid(keyword, text(source, keyword), series))
    _describe(dataset, derivation)

    if source.SOPClassUID in ENHANCED:
        dataset.ImageType = _enhanced_type(source.get("ImageType"))
        dataset.SourceImageEvidenceSequence = _evidence([source, *drew_on])
        _derive_frames(dataset, source)
    else:
        dataset.ImageType = _classic_type(source.get("ImageType"))
    if source.SOPClassUID not in ENHANCED or not source.get("PerFrameFunctionalGroupsSequence"):
        dataset.DerivationCodeSequence = [_code(*SMOOTHING)]
        dataset.SourceImageSequence = [_image(one) for one in (source, *drew_on)]
    dataset.add_new("PixelData", "OW" if stored.itemsize > 1 else "OB", stored.tobytes())

    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    file = io.BytesIO()
    dcmwrite(file, dataset, enforce_file_format=True)
    return file.getvalue()


def _little_endian_copy(source: Dataset) -> Dataset:
    dataset = deepcopy(source)
    dataset.preamble = None
    for tag in [tag for tag in dataset.keys() if tag.group in (0, 2)]:  # noqa: SIM118
        del dataset[tag]
    if source.original_encoding[1] is False:
        for element in dataset.iterall():
            if element.VR in WORD_BYTES and element.value:
                words = np.frombuffer(element.value, f"u{WORD_BYTES[element.VR]}")
                element.value = words.byteswap().tobytes()
        dataset.set_original_encoding(False, True, dataset.original_character_set)
    return dataset


def _describe(dataset: Dataset, derivation: Derivation) -> None:
    original = text(dataset, "SeriesDescription").replace("\\", "/")
    suffix = SUFFIX if derivation.strength == 1 else f"{SUFFIX} {derivation.strength:g}"
    dataset.SeriesDescription = (original[: 64 - len(suffix)] + suffix).strip()
    number = text(dataset, "SeriesNumber")
    known = number.isdecimal() and len(number) < 10
    dataset.SeriesNumber = SERIES_NUMBER_OFFSET + (int(number) if known else 0)
    earlier = text(dataset, "DerivationDescription")
    dataset.DerivationDescription = "; ".join(
        filter(None, [MARK, derivation.description, earlier])
    )[:1024]
    # Converters choose how to read private tags by the scanner's make, model and software, and
    # dcm2niix takes the last two from wherever they appear. So our item has neither attribute.
    equipment = Dataset()
    equipment.Manufacturer = "cstd"
    equipment.ContributionDescription = f"Denoised by cstd {VERSION}"
    equipment.PurposeOfReferenceCodeSequence = [_code(*PROCESSING_EQUIPMENT)]
    contributors = dataset.get("ContributingEquipmentSequence", [])
    dataset.ContributingEquipmentSequence = [*contributors, equipment]


def _classic_type(original: object) -> list[str]:
    terms = [*(values(original)[2:] or ["OTHER"]), triage.IMAGE_TYPE_MARK]
    # Readers look for MOSAIC at the end.
    return ["DERIVED", "SECONDARY", *sorted(terms, key=lambda term: term == mosaic.TERM)]


def _enhanced_type(original: object) -> list[str]:
    flavour, contrast = [*values(original)[2:4], "", ""][:2]
    return ["DERIVED", "PRIMARY", flavour or "OTHER", contrast or "NONE"]


def _derive_frames(dataset: Dataset, source: Dataset) -> None:
    """A frame names its own source alone: to list a whole guide in each would be quadratic."""
    shared = dataset.get("SharedFunctionalGroupsSequence", [])
    frames = dataset.get("PerFrameFunctionalGroupsSequence", [])
    for groups in (*shared, *frames):
        groups.pop("DerivationImageSequence", None)
        for item in groups.get("MRImageFrameTypeSequence", []):
            item.FrameType = _enhanced_type(item.get("FrameType"))
        if PHILIPS_FRAME in groups and groups[PHILIPS_FRAME].VR == "SQ":
            for item in groups[PHILIPS_FRAME].value:
                _derive_philips_copy(item, dataset)
    for number, groups in enumerate(frames, 1):
        own = _image(source)
        if len(frames) > 1:
            own.ReferencedFrameNumber = number
        derivation = Dataset()
        derivation.DerivationCodeSequence = [_code(*SMOOTHING)]
        derivation.SourceImageSequence = [own]
        groups.DerivationImageSequence = [derivation]


def _derive_philips_copy(item: Dataset, dataset: Dataset) -> None:
    """Philips repeats each frame's identity, which a PACS uses when it splits the object."""
    if "SOPInstanceUID" in item:
        item.SOPInstanceUID = new_uid(text(item, "SOPInstanceUID"), dataset.SOPInstanceUID)
    if "SeriesInstanceUID" in item:
        item.SeriesInstanceUID = dataset.SeriesInstanceUID
    if "ImageType" in item:
        item.ImageType = _classic_type(item.ImageType)


def _code(value: str, meaning: str) -> Dataset:
    item = Dataset()
    item.CodeValue, item.CodingSchemeDesignator, item.CodeMeaning = value, "DCM", meaning
    return item


def _instance(source: Dataset) -> Dataset:
    item = Dataset()
    item.ReferencedSOPClassUID = source.SOPClassUID
    item.ReferencedSOPInstanceUID = text(source, "SOPInstanceUID")
    return item


def _image(source: Dataset) -> Dataset:
    item = _instance(source)
    item.PurposeOfReferenceCodeSequence = [_code(*SOURCE)]
    return item


def _evidence(sources: list[Dataset]) -> list[Dataset]:
    studies: dict[str, dict[str, list[Dataset]]] = {}
    for source in sources:
        series = studies.setdefault(text(source, "StudyInstanceUID"), {})
        instances = series.setdefault(text(source, "SeriesInstanceUID"), [])
        instances.append(_instance(source))
    evidence = []
    for study_uid, series in studies.items():
        study = Dataset()
        study.StudyInstanceUID, study.ReferencedSeriesSequence = study_uid, []
        for one, instances in series.items():
            item = Dataset()
            item.SeriesInstanceUID, item.ReferencedSOPSequence = one, instances
            study.ReferencedSeriesSequence.append(item)
        evidence.append(study)
    return evidence
