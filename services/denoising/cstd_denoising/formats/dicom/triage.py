"""Which objects are passed over, and why."""

from collections.abc import Iterator

from pydicom import Dataset, uid

from cstd_denoising.formats.codes import FileCode
from cstd_denoising.formats.dicom.codes import DicomCode
from cstd_denoising.formats.dicom.header import ENHANCED, FrameAttributes, text, values
from cstd_denoising.formats.scan import MARK
from cstd_shared.errors import Code

IMAGE_TYPE_MARK = "CSTD"
TERMS: dict[Code, set[str]] = {
    FileCode.NOT_MAGNITUDE: {
        *("P", "R", "I", "CR", "PHASE", "REAL", "IMAGINARY", "PHASE MAP", "VELOCITY", "MIXED"),
    },
    FileCode.DERIVED_MAP: {
        *("ADC", "EADC", "EXP", "FA", "COLFA", "TENSOR", "DIFFUSION_ANISO", "B0", "B1", "FF"),
        *("FAT_FRAC", "FAT_FRACTION", "RCBF", "RCBV", "RELCBF", "RELCBV", "MTT", "TTP", "T_TEST"),
        *("SUB", "SUBTRACT", "SUBTRACTION", "DIVISION", "TEMPERATURE", "Z_SCORE"),
    },
    DicomCode.PROJECTION: {
        "MIP",
        "MINIP",
        "MNIP",
        "MAX_IP",
        "MIN_IP",
        "PJN",
        "PROJECTION IMAGE",
        "COLLAPSE",
    },
    DicomCode.LOCALIZER: {"LOCALIZER"},
    DicomCode.MOSAIC: {"MOSAIC"},
}
LOSSY = (
    uid.JPEGBaseline8Bit,
    uid.JPEGExtended12Bit,
    uid.JPEGLSNearLossless,
    uid.JPEG2000,
    uid.HTJ2K,
)
GE_COMPONENT, GE_AI, SIEMENS_TYPE, PHILIPS_ACCELERATION = (
    0x0043102F,
    0x004310CA,
    0x00211175,
    0x20051110,
)
PHILIPS_FRAME, SIEMENS_FRAME = 0x2005140F, 0x002111FE


def check_class(dataset: Dataset) -> None:
    sop_class = uid.UID(text(dataset, "SOPClassUID"))
    if sop_class not in (uid.MRImageStorage, *ENHANCED):
        kind = sop_class.name if sop_class.keyword else "no standard class"
        raise DicomCode.NOT_MR.error(f"SOPClassUID says that this is {kind}, not an MR image.")
    if text(dataset, "PhotometricInterpretation") not in ("MONOCHROME1", "MONOCHROME2", ""):
        raise FileCode.COLOUR.error("PhotometricInterpretation is not MONOCHROME1 or MONOCHROME2.")


def check_content(dataset: Dataset, frames: list[FrameAttributes], *, force: bool) -> None:
    terms = {str(term).upper().strip() for term in values(dataset.get("ImageType"))[2:]}
    if IMAGE_TYPE_MARK in terms or text(dataset, "DerivationDescription").startswith(MARK):
        raise FileCode.OWN_OUTPUT.error()
    if "PerFrameFunctionalGroupsSequence" in dataset:
        terms.discard("MIXED")  # The frames say what the mixture is.
    for frame in frames:
        group = "MRImageFrameTypeSequence"
        terms.update(frame.get(group, "FrameType")[2:], frame.get(group, "ComplexImageComponent"))
        terms.update(frame.get(group, "VolumeBasedCalculationTechnique"))
    for term in sorted(terms):
        if code := _reason(term):
            raise code.error(f"The image or frame type is {term[:16]}.")
    if text(dataset, "Manufacturer").upper().startswith("GE") and _ge_component(dataset) in (
        1,
        2,
        3,
    ):
        raise FileCode.NOT_MAGNITUDE.error("GE's (0043,102F) says phase, real or imaginary.")
    if force:
        return
    if is_lossy(dataset):
        raise DicomCode.LOSSY.error()
    if _vendor_denoised(dataset):
        raise DicomCode.VENDOR_DENOISED.error()


def is_lossy(dataset: Dataset) -> bool:
    flag = text(dataset, "LossyImageCompression")
    return flag == "01" or (flag != "00" and dataset.file_meta.TransferSyntaxUID in LOSSY)


def _reason(term: str) -> Code | None:
    if listed := next((code for code, terms in TERMS.items() if term in terms), None):
        return listed
    if term.endswith("MAP") or term.startswith(("ADC_", "TENSOR_")):
        return FileCode.DERIVED_MAP
    return DicomCode.PROJECTION if term.startswith("MIP_") else None


def _ge_component(dataset: Dataset) -> int | None:
    value = dataset[GE_COMPONENT].value if GE_COMPONENT in dataset else None
    return int.from_bytes(value[:2], "little") if isinstance(value, bytes) else value


def _vendor_denoised(dataset: Dataset) -> bool:
    maker = text(dataset, "Manufacturer").upper()
    if maker.startswith("GE"):  # A strength such as 0.75\High, where 0 means off.
        return any(set(value) & set("123456789") for value in _private(dataset, GE_AI))
    if "SIEMENS" in maker:
        return bool({"DRB", "DRG"} & set(_private(dataset, SIEMENS_TYPE)))
    return "PHILIPS" in maker and any("_AI" in v for v in _private(dataset, PHILIPS_ACCELERATION))


def _private(dataset: Dataset, tag: int) -> Iterator[str]:
    """A vendor's text, in the data set or in its private group of the first frame."""
    holders = [dataset, *dataset.get("PerFrameFunctionalGroupsSequence", [])[:1]]
    for holder in holders:
        for sequence in (PHILIPS_FRAME, SIEMENS_FRAME):
            if sequence in holder and holder[sequence].VR == "SQ":
                holders.extend(holder[sequence].value)
        for value in values(holder[tag].value) if tag in holder else []:
            # Implicit VR leaves a private value as bytes.
            joined = value.decode("latin-1") if isinstance(value, bytes) else str(value)
            yield from (part.strip(" \0") for part in joined.split("\\"))
