"""Whose scan a file is, by its path, where its format has no place for a patient."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from cstd_denoising.formats.names import split
from cstd_shared.library_codes import LibraryCode

BIDS_SUBJECT = re.compile(r"sub-[^_.]+")
NUMBERED_SUBJECT = re.compile(r"sub-[^_.]*\d[^_.]*")  # A folder sub-study may hold many.
_KINDS = (
    "anat(omy|omical)?|struct(ural)?|func(tional)?|fmap|perf|dwi|dti|diffusion|bold|f?mri?|swi|"
    "flair|pd|pdw|t[12](w|c|ce|gd|star)?|mp2?rage|ax(ial)?|sag(ittal)?|cor(onal)?|[234]d|"
    "nii|nifti|png|npy|dicom|ses(sion)?|visit|exam|series|run|tp|timepoint|baseline|follow.?up|"
    "pre|post|raw|clean|orig(inal)?|(pre)?processed|converted|duplicate"
)
# A contrast, a format, a session or a date, which any number of patients may have a folder for.
PART_OF_A_SUBJECT = re.compile(
    rf"ses-.*|\d{{4}}-\d\d-\d\d|({_KINDS})(?:[-_ ](?:{_KINDS}))*[-_ ]?\d{{0,3}}", re.IGNORECASE
)
# These may hold one subject's scans, or everyone's.
COLLECTION = re.compile(
    r"(raw|source)?data(set)?|(image|scan|file|export|download|document|volume|slice|subject|"
    r"patient)s?|derivatives|bids|desktop|te?mp|new folder( \(\d+\))?",
    re.IGNORECASE,
)
# What a browser or a file manager calls the second anat, which may be anyone's.
COPY = re.compile(rf"({PART_OF_A_SUBJECT.pattern})( \(\d+\)|( -)? copy( \d+)?)+", re.IGNORECASE)
WITHOUT_PATIENT = (".nii", ".img", ".png", ".npy")


def subject_in(name: str) -> str:
    """The BIDS subject, or else the nearest folder that is not of a kind that many have."""
    if found := _subject_at(name):
        return found[1]
    raise LibraryCode.NO_SUBJECT.error(
        "The file has no PatientID, and no folder that is named for a subject; give `subject`."
    )


def has_subject(name: str) -> bool:
    return _subject_at(name) is not None


def check_apart(names: Iterable[str]) -> None:
    """Refuses paths in which one name may stand for two people, such as a/01 and b/01."""
    places: dict[str, tuple[str, ...]] = {}
    for name in names:
        if split(name)[1] in WITHOUT_PATIENT and (found := _subject_at(name)):
            place, subject = found
            if places.setdefault(subject, place) != place:
                raise LibraryCode.NO_SUBJECT.error(
                    "Folders in different places have the same name, and may be different "
                    "subjects. Add them one by one, and give `subject`."
                )


def _subject_at(name: str) -> tuple[tuple[str, ...], str] | None:
    """The telling folders above the subject's, and its name."""
    *folders, file = PurePosixPath(name).parts or ("",)
    telling = [
        f for f in folders if not (PART_OF_A_SUBJECT.fullmatch(f) or COLLECTION.fullmatch(f))
    ]
    of_file = BIDS_SUBJECT.match(file)
    matches = [*map((BIDS_SUBJECT if of_file else NUMBERED_SUBJECT).match, telling), of_file]
    labels = [(depth, match[0]) for depth, match in enumerate(matches) if match]
    if len({label for _, label in labels}) > 1:
        return None
    if labels:
        depth, label = labels[0]
        return tuple(telling[:depth]), label
    if not telling or COPY.fullmatch(telling[-1]):
        return None
    return tuple(telling[:-1]), telling[-1]
