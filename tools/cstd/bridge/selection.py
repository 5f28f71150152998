"""Finds the rule, the guides and the priors of a series in Orthanc."""

from collections.abc import Iterator
from typing import NamedTuple

from cstd.bridge.ledger import Choice
from cstd.bridge.orthanc import Orthanc, Series
from cstd.bridge.rules import Facts, Rule, Rules
from cstd_denoising.pacs.dicom_json import Attributes
from cstd_denoising.pacs.priors import Profile, best_priors


class Arriving(Exception):
    """Images that bear on the result may still come. The message says which."""


class Candidates(NamedTuple):
    """Best first."""

    guides: list[Series]
    priors: list[Series]


class Selection:
    def __init__(self, orthanc: Orthanc, series: Series) -> None:
        if not series.stable:
            raise Arriving("Its images are still arriving.")
        self._orthanc, self._series = orthanc, series
        self._header = orthanc.header(series.instances[0])
        self._profile = Profile.of(self._header)

    def rule(self, rules: Rules) -> Rule | None:
        if self._series.modality != "MR" or self._profile.ours:
            return None
        facts = Facts(
            _text(self._header, "SeriesDescription"),
            _text(self._header, "BodyPartExamined"),
            self._orthanc.calling_ae(self._series.instances[0]),
        )
        return rules.first_for(facts)

    def candidates(self, rule: Rule, earlier: Choice | None) -> Candidates:
        """An earlier choice stands, or late images would start a second series of results."""
        guides = self._guides(rule) if not earlier or earlier.guide else []
        exams = self._exams(earlier) if rule.prior == "auto" else {}
        return Candidates(
            [guide for guide in guides if not earlier or guide.id_ == earlier.guide],
            [exams[prior] for prior in best_priors(self._profile, exams)],
        )

    def _guides(self, rule: Rule) -> Iterator[Series]:
        if rule.guide is None or rule.unguided:
            return
        for other in _unstable_first(self._orthanc.of_study(self._series)):
            header = self._orthanc.header(other.instances[0])
            if other.id_ != self._series.id_ and not Profile.of(header).ours:
                if not other.stable:
                    raise Arriving("Its study, which may bring a guide, is still arriving.")
                if rule.guide.search(_text(header, "SeriesDescription")):
                    yield other

    def _exams(self, earlier: Choice | None) -> dict[Profile, Series]:
        exams = {}
        others = self._orthanc.of_patient(self._series) if self._profile.patient else []
        for other in _unstable_first(others):
            allowed = not earlier or other.id_ == earlier.prior
            if allowed and other.study != self._series.study and other.modality == "MR":
                profile = Profile.of(self._orthanc.header(other.instances[0]))
                if not other.stable and not profile.ours:
                    raise Arriving("Another exam of the patient is still arriving.")
                exams[profile] = other
        return exams


def _unstable_first(series: list[Series]) -> list[Series]:
    """So that a series which has to wait reads few headers each time."""
    return sorted(series, key=lambda one: one.stable)


def _text(header: Attributes, keyword: str) -> str:
    return str(header.get(keyword) or "").strip()
