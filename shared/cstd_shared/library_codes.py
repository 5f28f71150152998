"""What can go wrong with the reference library."""

from cstd_shared.errors import Code, Conflict, InvalidInput, NotFound, Unavailable


class LibraryCode(Code):
    NO_SUBJECT = InvalidInput, "The file has no PatientID and no folder; give `subject`."
    REFERENCE_NOT_FOUND = NotFound, "The library has no reference with that id."
    OTHER_EMBEDDER = Conflict, "The library's vectors are of other ResNet50 weights; renew them."
    RETRIEVAL_UNAVAILABLE = Unavailable, "The retrieval service does not answer."
    NO_PRETRAINED = (
        Unavailable,
        "ResNet50, which references need, is missing and cannot be fetched.",
    )
