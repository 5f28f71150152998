"""The .json files that dcm2niix and BIDS keep beside an image."""

import json
from typing import Any

from cstd_denoising.formats.codes import FileCode


def sidecar_fields(content: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(content, strict=False)
    except (ValueError, RecursionError) as error:
        where = f" at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise FileCode.UNREADABLE.error(f"The .json file is not JSON in UTF-8{where}.") from None
    return fields if isinstance(fields, dict) else {}
