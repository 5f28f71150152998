"""Scores against thresholds. What the data cannot decide is neither passed nor failed."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from cstd.evaluation.acceptance.measures import Score, Scores

Outcome = Literal["pass", "fail", "no verdict"]
MOST_MISFIT = 0.4  # As estimated. Where all tissue has texture, the true share is higher.


@dataclass(frozen=True)
class Thresholds:
    least_worth: float = 1.5
    most_shift: float = 2
    least_sharpness: float = 85
    least_lesions: float = 80


class Check(NamedTuple):
    measure: str
    """The name of its score."""
    threshold: float
    outcome: Outcome


@dataclass(frozen=True)
class Verdict:
    checks: list[Check]

    @classmethod
    def of(cls, scores: Scores, limits: Thresholds, misfit: float) -> "Verdict":
        def against_judges(score: Score, least: float) -> Outcome:
            return _outcome(score, least) if misfit <= MOST_MISFIT else "no verdict"

        worth, shift, sharpness, lesions = vars(limits).values()
        return cls(
            [
                Check("worth", worth, against_judges(scores.worth, worth)),
                Check("shift", shift, _outcome(scores.shift, -shift, shift)),
                Check("sharpness", sharpness, against_judges(scores.sharpness, sharpness)),
                Check("lesions", lesions, _outcome(scores.lesions, lesions)),
            ]
        )

    @property
    def outcome(self) -> Outcome:
        outcomes = {check.outcome for check in self.checks}
        return "fail" if "fail" in outcomes else "pass" if outcomes == {"pass"} else "no verdict"


def _outcome(score: Score, least: float, most: float = float("inf")) -> Outcome:
    if least <= score.low and score.high <= most:
        return "pass"
    return "fail" if score.high < least or most < score.low else "no verdict"
