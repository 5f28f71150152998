"""Why a DICOM object is refused or passed over."""

from cstd_shared.errors import Code, InvalidInput, PassedOver, Unavailable


class DicomCode(Code):
    UNDECODABLE = InvalidInput, "The compressed pixels cannot be decoded."
    DECODER_FAILED = Unavailable, "The decoder was stopped or did not start. Send the file again."
    NOT_MR = PassedOver, "The object is not an MR image."
    PROJECTION = PassedOver, "The image is a projection, such as a MIP."
    LOCALIZER = PassedOver, "The image is a localizer."
    MOSAIC = PassedOver, "The image is a mosaic whose header does not say how to divide it."
    LOSSY = PassedOver, "Lossy compression has altered the noise; `force` overrides."
    VENDOR_DENOISED = PassedOver, "The scanner's AI has denoised it; `force` overrides."
