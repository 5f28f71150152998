"""Why a file of any format is refused or passed over."""

from cstd_shared.errors import Code, InvalidInput, PassedOver, TooLarge, UnsupportedFormat


class FileCode(Code):
    EMPTY = InvalidInput, "The body or the archive holds nothing."
    UNREADABLE = InvalidInput, "The file is truncated or damaged."
    ENCRYPTED = InvalidInput, "The zip entry is protected by a password."
    NOT_FINITE = InvalidInput, "The image holds infinity, or nothing but NaN."
    NOT_AN_IMAGE = InvalidInput, "The array has fewer than two axes."
    HALF_A_PAIR = InvalidInput, "A .hdr came without its .img; send both in one archive."
    AMBIGUOUS_AXES = InvalidInput, "The array's shape does not tell which axes are a slice."
    TOO_SMALL = InvalidInput, "A side is under 16 pixels."
    TOO_MANY_PIXELS = (
        TooLarge,
        "A slice is over CSTD_MAX_FRAME_PIXELS or CSTD_MAX_SIDE, or a series CSTD_MAX_PIXELS.",
    )
    TOO_MANY_FRAMES = TooLarge, "There are over CSTD_MAX_FRAMES slices or files."
    UNSUPPORTED_FORMAT = UnsupportedFormat, "This is not DICOM, NIfTI, PNG, .npy or fastMRI .h5."
    FORM_DATA = UnsupportedFormat, "The file came as a form; send it as the body."
    COLOUR = PassedOver, "The image is in colour."
    NOT_MAGNITUDE = PassedOver, "The image is phase, real, imaginary or complex."
    DERIVED_MAP = PassedOver, "The image is a computed map, such as ADC, or labels."
    SIDECAR = PassedOver, "The file describes the image of the same name."
    OWN_OUTPUT = PassedOver, "The image is already the output of cstd."
    DUPLICATE = PassedOver, "An earlier file has the same SOPInstanceUID."
