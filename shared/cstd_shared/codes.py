"""What can go wrong with any request."""

from cstd_shared.errors import Code, Forbidden, InvalidInput, TooLarge, Unauthorized, Unavailable


class RequestCode(Code):
    INVALID_REQUEST = InvalidInput, "A parameter is unknown or out of range."
    TRUNCATED = InvalidInput, "The body ends early, or stalls."
    UNAUTHORIZED = Unauthorized, "The API key is missing or wrong."
    FOREIGN_ORIGIN = Forbidden, "A page of another origin called a service that has no API key."
    FOREIGN_HOST = (
        Forbidden,
        "A service without an API key was called by a name that is not loopback.",
    )
    TOO_MANY_BYTES = TooLarge, "The body, or what it unpacks to, is over CSTD_MAX_BYTES."
    BUSY = Unavailable, "The queue is full. Nothing was done; send it again after Retry-After."
    OUT_OF_MEMORY = Unavailable, "The service has no memory left for this request."
    NO_SPACE = Unavailable, "The service's disk is full."
