"""Which series the bridge takes, and how it has them denoised."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from cstd_denoising.options import Options
from cstd_shared.errors import InvalidInput, describe

ANY_CASE = "(?i)"


def _ignoring_case(pattern: object) -> object:
    """An empty pattern counts as left out, or an empty `guide` would take any series."""
    if not isinstance(pattern, str):
        return pattern
    if "\b" in pattern:
        raise ValueError(r"""TOML reads "\b" as a backspace; put the pattern in 'single quotes'""")
    return f"{ANY_CASE}{pattern}" if pattern else None


Pattern = Annotated[re.Pattern[str] | None, BeforeValidator(_ignoring_case)]


class Facts(NamedTuple):
    description: str
    body_part: str
    calling_ae: str


class Rule(BaseModel):
    """Patterns are regular expressions, searched for in any case. One left out matches all."""

    model_config = ConfigDict(extra="forbid")

    description: Pattern = None
    body_part: Pattern = None
    calling_ae: Pattern = None
    guide: Pattern = None
    """The description of the guide, among the study's other series, or the word `none`."""
    prior: Literal["auto", "none"] = "none"
    strength: float = Field(1.0, ge=0, le=1)
    floor: Literal["auto", "keep"] = "auto"
    series: Literal["auto", "diffusion", "time", "none"] = "auto"
    force: bool = False

    @property
    def unguided(self) -> bool:
        """Not even the echoes of a series guide each other."""
        return self.guide is not None and self.guide.pattern.lower() == f"{ANY_CASE}none"

    def options(self, guide: str | None, prior: str | None) -> Options:
        """With the SeriesInstanceUIDs of the guide and the prior, where they were found."""
        return Options(
            **self.model_dump(include={"strength", "floor", "series", "force"}),
            guide=guide or ("none" if self.unguided else "echo"),
            prior=prior or ("auto" if self.prior == "auto" else None),
            require_retrieval=True,
        )

    def matches(self, series: Facts) -> bool:
        tests = (
            (self.description, series.description),
            (self.body_part, series.body_part),
            (self.calling_ae, series.calling_ae),
        )
        return all(p is None or p.search(value) for p, value in tests)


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
        except ValidationError as error:
            first = error.errors()[0]
            if len(first["loc"]) == 1:
                detail = f"{path} must hold one rule or more, each under a line [[rule]]."
                raise InvalidInput("bad_rules", detail) from error
            where = "".join(f", rule {n + 1}" for n in first["loc"] if isinstance(n, int))
            raise InvalidInput("bad_rules", f"{path}{where}: {describe([first])}") from error

    def first_for(self, series: Facts) -> Rule | None:
        return next((rule for rule in self.rule if rule.matches(series)), None)
