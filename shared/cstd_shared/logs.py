"""A log of one JSON object a line, which cannot leak a patient's identity."""

import hashlib
import json
import logging
import traceback
from datetime import UTC, datetime

from cstd_shared.calls import request_id
from cstd_shared.errors import CstdError, Unavailable

log = logging.getLogger("cstd")


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "message": record.getMessage(),
            "request": request_id(),
            **getattr(record, "fields", {}),
        }
        return json.dumps({name: value for name, value in line.items() if value is not None})


def start_logging(level: str) -> None:
    """Only our own log and uvicorn's: libraries quote URLs and header values in theirs."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.getLogger().addHandler(logging.NullHandler())
    logging.captureWarnings(True)
    for name, least in (("cstd", level.upper()), ("uvicorn.error", "WARNING")):
        logging.getLogger(name).addHandler(handler)
        logging.getLogger(name).setLevel(least)


def log_event(message: str, /, level: int = logging.INFO, **fields: object) -> None:
    """A line with fields of its own. Those that are None are left out."""
    log.log(level, "%s", message, extra={"fields": fields})


def log_fault(error: BaseException) -> None:
    """Where it happened, without the message, which can quote a header."""
    log_event(type(error).__name__, logging.ERROR, at=traceback.format_tb(error.__traceback__))


def described(error: CstdError) -> dict[str, str]:
    """An error for the log. Only a peer's or our own failure is told in full: no file is quoted."""
    return {"code": error.code} | ({"detail": str(error)} if isinstance(error, Unavailable) else {})


def digest(uid: str) -> str:
    """Whoever has the UID can find its lines, but a line does not give the UID away."""
    return hashlib.sha256(uid.encode()).hexdigest()[:16]
