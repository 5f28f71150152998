"""What can go wrong between the service and the PACS."""

from cstd_shared.errors import Code, Conflict, NotFound, Unavailable


class PacsCode(Code):
    NOT_IN_PACS = NotFound, "The PACS has no such study or series."
    NO_PACS = Conflict, "CSTD_PACS_URL is not set."
    PACS_UNAVAILABLE = Unavailable, "The PACS does not answer, or not in DICOMweb."
    PACS_INCOMPLETE = Unavailable, "The PACS gave only a part of a series, or of a list."
    PACS_REFUSED = Unavailable, "The PACS did not store every result."
