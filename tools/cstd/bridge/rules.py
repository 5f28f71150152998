"""Which series the bridge takes, and how it has them denoised."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from cstd_shared.errors import InvalidInput


def _ignoring_case(pattern: object) -> object:
    """An empty pattern counts as left out, or an empty `guide` would take any series."""
    if not isinstance(pattern, str):
        return pattern
    return f"(?i){pattern}" if pattern else None


Pattern = Annotated[re.Pattern[str] | None, BeforeValidator(_ignoring_case)]


class Facts(NamedTuple):
    uid: str
    study: str
    """Orthanc's id."""
    modality: str
    description: str
    body_part: str
    calling_ae: str
    instances: list[str]
    ours: bool


class Rule(BaseModel):
    """Patterns are regular expressions, searched for in any case. One left out matches all."""

    model_config = ConfigDict(extra="forbid")

    description: Pattern = None
    body_part: Pattern = None
    calling_ae: Pattern = None
    guide: Pattern = None
    """The description of the guide, among the study's other series."""
    strength: float = Field(1.0, ge=0, le=1)
    force: bool = False

    def matches(self, series: Facts) -> bool:
        tests = (
            (self.description, series.description),
            (self.body_part, series.body_part),
            (self.calling_ae, series.calling_ae),
        )
        return series.modality == "MR" and all(p is None or p.search(value) for p, value in tests)


class Rules(BaseModel):
    model_config = ConfigDict(extra="forbid")

    rule: list[Rule] = Field(min_length=1)

    @classmethod
    def load(cls, path: Path | None) -> "Rules":
        if path is None:
            return cls(rule=[Rule()])
        try:
            return cls(**tomllib.loads(path.read_text("utf-8-sig")))
        except (tomllib.TOMLDecodeError, UnicodeError) as error:
            raise InvalidInput("bad_rules", f"{path} is not TOML in UTF-8: {error}") from error

    def first_for(self, series: Facts) -> Rule | None:
        return next((rule for rule in self.rule if rule.matches(series)), None)
