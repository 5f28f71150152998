"""The findings as one page that needs no other file."""

from datetime import date
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from cstd.evaluation.acceptance import verdict
from cstd.evaluation.acceptance.findings import Findings
from cstd.evaluation.acceptance.measures import MOST_WORTH
from cstd.evaluation.acceptance.repetitions import describe
from cstd.evaluation.acceptance.site import CSTD, SiteTest
from cstd.evaluation.acceptance.trials import LESION_SIGMAS

PAGE = "acceptance.html"


def write_page(folder: Path, test: SiteTest, findings: Findings, *, at_site: bool) -> None:
    loader = PackageLoader(__package__, ".")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    first = test.used[0]
    width, height = (1, 1) if first.voxel is None else first.voxel[:2]
    page = templates.get_template("page.html").render(
        vars(findings),
        test=test,
        ours=CSTD,
        at_site=at_site,
        model=test.client.model(),
        today=date.today(),
        geometry=describe(first),
        aspect=first.pixels.shape[3] * width / (first.pixels.shape[2] * height),
        lesion_sigmas=LESION_SIGMAS,
        most_misfit=verdict.MOST_MISFIT,
        most_worth=MOST_WORTH,
    )
    (folder / PAGE).write_text(page, "utf-8", "replace")
