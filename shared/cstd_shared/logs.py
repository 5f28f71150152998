"""Logging that cannot leak a patient's identity."""

import logging
import traceback

log = logging.getLogger("cstd")


def start_logging(level: str) -> None:
    """Only our own log and uvicorn's: libraries quote URLs and header values in theirs."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.getLogger().addHandler(logging.NullHandler())
    logging.captureWarnings(True)
    for name, least in (("cstd", level.upper()), ("uvicorn.error", "WARNING")):
        logging.getLogger(name).addHandler(handler)
        logging.getLogger(name).setLevel(least)


def log_fault(error: BaseException) -> None:
    """Where it happened, without the message, which can quote a header."""
    log.error("%s at\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
