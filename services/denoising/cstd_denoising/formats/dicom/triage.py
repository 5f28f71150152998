"""Which objects are passed over, and why."""

from pydicom import Dataset, uid

from cstd_denoising.formats.codes import FileCode
from cstd_denoising.formats.dicom.codes import DicomCode
from cstd_denoising.formats.dicom.frames import FrameAttributes, number
from cstd_denoising.formats.dicom.header import ENHANCED, text, values
from cstd_denoising.formats.dicom.vendors import Private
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
        *("PERFUSION", "PERFUSION_ASL", "PHASE SUBTRACT", "MODULUS SUBTRACT", "QUANTITY"),
        *("STD_DEVIATION", "R_COEFFICIENT", "TTEST", "GLM"),
    },
    DicomCode.PROJECTION: {
        *("MIP", "MINIP", "MNIP", "MAX_IP", "MIN_IP", "PJN", "PROJECTION IMAGE", "COLLAPSE"),
    },
    DicomCode.LOCALIZER: {"LOCALIZER"},
}
LOSSY = (
    uid.JPEGBaseline8Bit,
    uid.JPEGExtended12Bit,
    uid.JPEGLSNearLossless,
    uid.JPEG2000,
    uid.HTJ2K,
)
GE_FIELD_MAPS = {"b0map", "b0rf", "3db0map"}


def check_class(dataset: Dataset) -> None:
    sop_class = uid.UID(text(dataset, "SOPClassUID"))
    if sop_class not in (uid.MRImageStorage, *ENHANCED):
        kind = sop_class.name if sop_class.keyword else "no standard class"
        raise DicomCode.NOT_MR.error(f"SOPClassUID says that this is {kind}, not an MR image.")
    if text(dataset, "PhotometricInterpretation") not in ("MONOCHROME1", "MONOCHROME2", ""):
        raise FileCode.COLOUR.error("PhotometricInterpretation is not MONOCHROME1 or MONOCHROME2.")


def check_content(dataset: Dataset, frames: list[FrameAttributes], *, force: bool) -> None:
    terms = _terms(values(dataset.get("ImageType")))
    if IMAGE_TYPE_MARK in terms or text(dataset, "DerivationDescription").startswith(MARK):
        raise FileCode.OWN_OUTPUT.error()
    if "PerFrameFunctionalGroupsSequence" in dataset:
        terms.discard("MIXED")  # The frames say what the mixture is.
    for frame in frames:
        group = "MRImageFrameTypeSequence"
        terms |= _terms(frame.get(group, "FrameType"))
        terms |= _terms(frame.private(Private.PHILIPS_IMAGE_TYPE)) - {"MIXED"}
        terms.update(frame.get(group, "ComplexImageComponent"))
        terms.update(frame.get(group, "VolumeBasedCalculationTechnique"))
    for term in sorted(terms):
        if code := reason_to_pass_over(term):
            raise code.error(f"The image or frame type is {term[:16]}.")
    if number(frames[0].private(Private.GE_COMPONENT)) in (1, 2, 3):
        raise FileCode.NOT_MAGNITUDE.error("GE's (0043,102F) says phase, real or imaginary.")
    if GE_FIELD_MAPS & {str(name).lower() for name in frames[0].private(Private.GE_SEQUENCE)}:
        raise FileCode.DERIVED_MAP.error("GE's sequence name (0019,109C) is that of a field map.")
    if force:
        return
    if is_lossy(dataset):
        raise DicomCode.LOSSY.error()
    if _vendor_denoised(frames[0]):
        raise DicomCode.VENDOR_DENOISED.error()


def is_lossy(dataset: Dataset) -> bool:
    flag = text(dataset, "LossyImageCompression")
    return flag == "01" or (flag != "00" and dataset.file_meta.TransferSyntaxUID in LOSSY)


def _terms(image_type: list[object]) -> set[str]:
    terms = [str(term).upper().strip() for term in image_type]
    # In this place it is the purpose of an acquired image, such as one of a contrast bolus.
    acquired = terms[:1] + terms[2:3] == ["ORIGINAL", "PERFUSION"] and {"M", "NONE"} & set(terms)
    return set(terms[3 if acquired else 2 :])


def reason_to_pass_over(term: str) -> Code | None:
    if listed := next((code for code, terms in TERMS.items() if term in terms), None):
        return listed
    if term.endswith("MAP") or term.startswith(("ADC_", "TENSOR_")):
        return FileCode.DERIVED_MAP
    return DicomCode.PROJECTION if term.startswith("MIP_") else None


def _vendor_denoised(frame: FrameAttributes) -> bool:
    strength = str(frame.private(Private.GE_AI))  # Such as 0.75\High, where 0 means off.
    return bool(
        set(strength) & set("123456789")
        or {"DRB", "DRG"} & set(frame.private(Private.SIEMENS_IMAGE_TYPE))
        or "_AI" in str(frame.private(Private.PHILIPS_ACCELERATION))
    )
