"""The UIDs of a result. A PACS keeps the first object that it gets under a UID.

So a repeat must have the same ones, and whatever was corrected at the source must change them.
They are made from one instance alone, and from nothing that a transfer syntax changes.
"""

import hashlib
import json
import uuid

from pydicom import Dataset

from cstd_denoising.formats.dicom.header import text
from cstd_denoising.formats.layout import FrameLayout
from cstd_denoising.formats.scan import Stored

NAMESPACE = uuid.UUID("6f0c1c1e-5b0a-4f0e-9d57-3c1d6a1b7e42")
# Under whom and what a series is filed. Every instance of a sound series has the same values.
FILING = (
    *("PatientName", "PatientID", "IssuerOfPatientID", "PatientBirthDate", "PatientSex"),
    *("StudyInstanceUID", "StudyID", "AccessionNumber", "StudyDate", "StudyTime"),
    *("StudyDescription", "ReferringPhysicianName"),
    *("SeriesNumber", "SeriesDescription", "BodyPartExamined", "Laterality"),
)


def new_uid(*sources: str) -> str:
    return f"2.25.{uuid.uuid5(NAMESPACE, json.dumps(sources)).int}"


def series_uid(source: Dataset, recipe: str) -> str:
    series = text(source, "SeriesInstanceUID") or text(source, "SOPInstanceUID")
    return new_uid("series", series, recipe, *(text(source, keyword) for keyword in FILING))


def instance_uid(source: Dataset, recipe: str, picture: str) -> str:
    instance = (text(source, keyword) for keyword in ("SOPInstanceUID", "ImageLaterality"))
    return new_uid("instance", series_uid(source, recipe), picture, *instance)


def picture_digest(stored: Stored, layouts: list[FrameLayout]) -> str:
    """Of the stored values, what they stand for, and where they lie in the patient."""
    digest = hashlib.sha256(stored.ravel().data)
    for layout in layouts:
        placement = None if layout.placement is None else layout.placement.round(3).tolist()
        digest.update(
            json.dumps([stored.shape, layout.slope, layout.intercept, placement]).encode()
        )
    return digest.hexdigest()
