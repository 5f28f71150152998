"""Reads DICOM JSON (PS3.18 annex F) into attributes by keyword."""

from collections.abc import Mapping
from typing import Any

from pydicom.datadict import keyword_for_tag

Attributes = Mapping[str, Any]
"""A value is text, with a backslash between several. That of a sequence is a list of these."""


def attributes(item: Mapping[str, Any]) -> Attributes:
    """Not pydicom's reader, which fails on any value that does not fit its VR."""
    found: dict[str, Any] = {}
    for tag, element in item.items():
        values = element.get("Value") or []
        if keyword := keyword_for_tag(int(tag, 16)):
            if element.get("vr") == "SQ":
                found[keyword] = [attributes(one or {}) for one in values]
            else:
                found[keyword] = "\\".join("" if one is None else str(one) for one in values)
    return found
