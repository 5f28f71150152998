"""Which of a patient's series in a PACS make a prior, judged by one header of each."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import Self

import numpy as np

from cstd_denoising.formats.scan import MARK
from cstd_denoising.pacs.dicom_json import Attributes
from cstd_denoising.references.codes import ExamCode
from cstd_shared.errors import CstdError, TooLarge

MOST_TRIED = 3
# Protocols of one weighting differ by less than this, and T1, PD, T2 and FLAIR by more.
ALIKE = 2
TIMES = ("RepetitionTime", "EchoTime", "InversionTime")
ENHANCED_NAMES = {
    "EffectiveEchoTime": "EchoTime",
    "InversionTimes": "InversionTime",
    "FrameLaterality": "Laterality",
}
SYNONYMS = {"brain": "head", "skull": "head"}
SAME_PLANE = math.cos(math.radians(30))


@dataclass(frozen=True)
class Profile:
    """What a series' header says of whose it is, and of what it shows. Unknown text is empty."""

    patient: str
    issuer: str
    born: str
    study: str
    series: str
    day: date | None
    ours: bool
    name: str
    image_type: tuple[str, ...]
    times: tuple[float, ...]
    """TR, TE and TI; 0 for one that is not given."""
    contrast_agent: bool
    body_part: str
    side: str
    normal: tuple[float, ...] | None

    @classmethod
    def of(cls, header: Attributes) -> Self:
        text = _flattened(header).get
        body_part, side = _letters(text("BodyPartExamined", "")), text("Laterality", "")
        agent = _letters(text("ContrastBolusAgent", "")) not in ("", "no", "none")
        return cls(
            patient=text("PatientID", ""),
            issuer=text("IssuerOfPatientID", ""),
            born=text("PatientBirthDate", ""),
            study=text("StudyInstanceUID", ""),
            series=text("SeriesInstanceUID", ""),
            day=_day(text("StudyDate") or text("SeriesDate", "")),
            ours=text("DerivationDescription", "").startswith(MARK),
            name=_letters(text("SeriesDescription") or text("ProtocolName", "")),
            image_type=tuple(text("ImageType", "").split("\\")[2:]),
            times=tuple(max([0, *_numbers(text(keyword, ""))]) for keyword in TIMES),
            contrast_agent=agent or bool(header.get("ContrastBolusAgentSequence")),
            body_part=SYNONYMS.get(body_part, body_part),
            side=side if side in ("L", "R") else "",
            normal=_normal(_numbers(text("ImageOrientationPatient", ""))),
        )

    def same_patient(self, other: Self) -> bool:
        same_id = (self.patient, self.issuer) == (other.patient, other.issuer)
        return same_id and not _differ(self.born, other.born)


def best_priors(series: Profile, others: Iterable[Profile]) -> list[Profile]:
    """The few to try, best first. `others` is not read if the series can have no prior."""
    if series.ours or not series.patient:
        return []
    fit = (other for other in others if _fits(series, other))
    return sorted(fit, key=lambda other: _rank(series, other))[:MOST_TRIED]


def blames_prior(error: CstdError) -> bool:
    """Whether the series may go through with another prior, or with none."""
    codes = [str(code) for code in ExamCode if code.name.startswith("PRIOR")]
    return error.code in codes or isinstance(error, TooLarge)


def _fits(series: Profile, other: Profile) -> bool:
    return (
        series.same_patient(other)
        and not other.ours
        and other.study != series.study
        and other.series != series.series
        and not _differ(series.body_part, other.body_part)
        and not _differ(series.side, other.side)
        and (_same_weighting(series, other) or _agree(series.name, other.name))
    )


def _rank(series: Profile, other: Profile) -> tuple[float | str, ...]:
    """Earlier exams come before later ones, so that a new exam does not change the choice."""
    days = (series.day - other.day).days if series.day and other.day else math.inf
    tilted = (
        series.normal and other.normal and abs(np.dot(series.normal, other.normal)) < SAME_PLANE
    )
    return (
        not _same_weighting(series, other),
        series.contrast_agent != other.contrast_agent,
        not _agree(series.name, other.name),
        series.image_type != other.image_type,
        not _agree(series.body_part, other.body_part),
        bool(tilted),
        days < 0,
        abs(days),
        other.series,
    )


def _same_weighting(series: Profile, other: Profile) -> bool:
    pairs = zip(series.times, other.times, strict=True)
    return all(series.times[:2]) and all(max(pair) <= ALIKE * min(pair) for pair in pairs)


def _agree(one: str, other: str) -> bool:
    return bool(one) and one == other


def _differ(one: str, other: str) -> bool:
    return bool(one and other) and one != other


def _flattened(header: Attributes) -> dict[str, str]:
    """The data set's text, with that of an Enhanced object's first frame."""
    groups = [
        *(header.get("SharedFunctionalGroupsSequence") or []),
        *(header.get("PerFrameFunctionalGroupsSequence") or [])[:1],
    ]
    items = [
        item
        for one in groups
        for items in one.values()
        if isinstance(items, list)
        for item in items
    ]
    return {
        ENHANCED_NAMES.get(keyword, keyword): value.strip(" \0")
        for item in (*items, header)
        for keyword, value in item.items()
        if isinstance(value, str) and value
    }


def _letters(text: str) -> str:
    """Scanners and people space and punctuate one name in many ways. T2* is not T2."""
    return re.sub(r"[^\w*+]|_", "", text.casefold())


def _numbers(text: str) -> list[float]:
    with suppress(ValueError):
        return [number for number in map(float, text.split("\\")) if math.isfinite(number)]
    return []


def _day(text: str) -> date | None:
    with suppress(ValueError):
        return date.fromisoformat(text)
    return None


def _normal(directions: list[float]) -> tuple[float, ...] | None:
    return tuple(np.cross(directions[:3], directions[3:])) if len(directions) == 6 else None
