"""Tells what the machine lacks from what is wrong with a request, or with our code."""

import errno
import sqlite3

from cstd_shared.codes import RequestCode
from cstd_shared.errors import CstdError

SHORTAGES = {
    errno.ENOSPC: RequestCode.NO_SPACE,
    errno.EDQUOT: RequestCode.NO_SPACE,
    errno.EFBIG: RequestCode.NO_SPACE,
    errno.ENOMEM: RequestCode.OUT_OF_MEMORY,
}


def shortage(error: BaseException) -> CstdError | None:
    """The error to answer with, if `error` means that the disk or the memory has run out."""
    match error:
        case MemoryError():
            return RequestCode.OUT_OF_MEMORY.error()
        case RuntimeError() if "DefaultCPUAllocator" in str(error):  # torch has no type for it.
            return RequestCode.OUT_OF_MEMORY.error()
        case sqlite3.OperationalError(sqlite_errorcode=sqlite3.SQLITE_FULL):
            return RequestCode.NO_SPACE.error()
        case OSError(errno=int(number)) if number in SHORTAGES:
            return SHORTAGES[number].error()
    return None
