"""The error codes that the API answers with, for the OpenAPI page."""

from typing import Any

from cstd_shared.problems import MEDIA_TYPE, Problem

CODES = {
    400: {
        "invalid_request": "A parameter is unknown or out of range.",
        "empty": "The body or the archive holds nothing.",
        "unreadable": "The file is truncated or damaged.",
        "undecodable": "The compressed pixels cannot be decoded.",
        "truncated": "The body ends early, or stalls.",
        "encrypted": "The zip entry is protected by a password.",
        "not_finite": "The image holds NaN or infinity.",
        "not_an_image": "The array has fewer than two axes.",
        "too_small": "A side is under 16 pixels.",
        "guide_unusable": "The body holds no readable series of the guide's name.",
        "no_subject": "The file has no PatientID and no folder; give `subject`.",
    },
    401: {"unauthorized": "The API key is missing or wrong."},
    403: {
        "foreign_origin": "A page of another origin called a service that has no API key.",
        "foreign_host": "A service without an API key was called by a name that is not loopback.",
    },
    404: {
        "reference_not_found": "The library has no reference with that id.",
        "not_in_pacs": "The PACS has no such study or series.",
    },
    409: {
        "guide_other_patient": "The guide's PatientID is not the series'.",
        "guide_other_space": "The guide's FrameOfReferenceUID is not the series'.",
        "guide_mismatch": "A guide without geometry lacks the image's shape.",
        "other_embedder": "The library's vectors are of other ResNet50 weights; renew them.",
        "no_pacs": "CSTD_PACS_URL is not set.",
    },
    413: {
        "too_many_bytes": "The body, or what it unpacks to, is over CSTD_MAX_BYTES.",
        "too_many_pixels": "A slice is over CSTD_MAX_FRAME_PIXELS, or a series CSTD_MAX_PIXELS.",
        "too_many_frames": "There are over CSTD_MAX_FRAMES slices or files.",
    },
    415: {
        "unsupported_format": "This is not DICOM, NIfTI, PNG, .npy or fastMRI .h5.",
        "form_data": "The file came as a form; send it as the body.",
    },
    422: {
        "not_mr": "The object is not an MR image.",
        "colour": "The image is in colour.",
        "not_magnitude": "The image is phase, real, imaginary or complex.",
        "derived_map": "The image is a computed map, such as ADC, or labels.",
        "projection": "The image is a projection, such as a MIP.",
        "localizer": "The image is a localizer.",
        "mosaic": "The image is a mosaic of slices.",
        "own_output": "The image is already the output of cstd.",
        "duplicate": "An earlier file has the same SOPInstanceUID.",
        "lossy": "Lossy compression has altered the noise; `force` overrides.",
        "vendor_denoised": "The scanner's AI has denoised it; `force` overrides.",
    },
    503: {
        "busy": "The queue is full. Nothing was done; send it again after Retry-After.",
        "out_of_memory": "The GPU has no room for one slice.",
        "retrieval_unavailable": "The retrieval service does not answer.",
        "pacs_unavailable": "The PACS does not answer, or not in DICOMweb.",
        "pacs_refused": "The PACS did not store every result.",
    },
}
MEANINGS = {
    400: "The request or the file is unsound.",
    401: "The service has an API key, and the request lacks it.",
    403: "The request comes from elsewhere.",
    404: "There is no such thing.",
    409: "The request is at odds with what is stored or set.",
    413: "A limit is passed.",
    415: "The format is not read here.",
    422: "The file is sound, but should not be denoised.",
    503: "A retry may work.",
}


def header(description: str, example: str) -> dict[str, Any]:
    return {"description": description, "schema": {"type": "string"}, "example": example}


HEADERS = {
    401: {"WWW-Authenticate": header("How to send the key.", "Bearer")},
    503: {"Retry-After": header("Seconds to wait.", "5")},
}


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """OpenAPI responses, with an example for each code. The guard's are always among them."""
    return {
        status: {
            "description": MEANINGS[status],
            "headers": HEADERS.get(status, {}),
            "content": {
                MEDIA_TYPE: {
                    "schema": Problem.model_json_schema(),
                    "examples": {
                        code: {
                            "description": meaning,
                            "value": Problem.of(status, code, meaning).model_dump(),
                        }
                        for code, meaning in CODES[status].items()
                    },
                }
            },
        }
        for status in sorted({400, 401, 403, 413, 503, *statuses})
    }
