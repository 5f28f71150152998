"""The review page's panels as one PNG, with a row for the middle slice of each series."""

import io
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from cstd.client import Client
from cstd.evaluation.panels import side_by_side
from cstd.export.folders import UNBOUNDED
from cstd.export.sending import Job
from cstd.export.writing import replace_own
from cstd_denoising.formats.containers import Member
from cstd_denoising.formats.scan import MARK
from cstd_denoising.formats.series import group
from cstd_denoising.imaging.intensity import Pixels
from cstd_denoising.options import ReviewOptions
from cstd_denoising.views import SliceView
from cstd_shared.schemas import Picture

MOST_ROWS = 8
REMOVED_SIGMAS = 3  # From mid-grey to black or white.
NO_MATCH = "The reference did not match, and was not used.\nThat is usual for another subject."


def write_preview(client: Client, members: list[Member], job: Job, path: Path) -> None:
    wanted = ReviewOptions(**job.options.model_dump(exclude={"output"}), slices="middle")

    def views() -> Iterator[SliceView]:
        for series in group(members, UNBOUNDED):
            lines = client.review([*series.members, *job.helping], wanted)
            yield from (line for line in lines if isinstance(line, SliceView))

    if rows := [_panels(client, view) for view in islice(views(), MOST_ROWS)]:
        text, file = PngInfo(), io.BytesIO()
        text.add_text("Software", MARK)
        side_by_side(*rows).save(file, "PNG", pnginfo=text)
        replace_own(path, file.getvalue())


def _panels(client: Client, view: SliceView) -> dict[str, Pixels]:
    size = view.source.columns, max(round(view.source.rows * min(view.aspect, 16)), 1)

    def shown(picture: Picture) -> Pixels:
        return np.asarray(Image.fromarray(picture.pixels()).resize(size, Image.Resampling.BILINEAR))

    source, denoised, noise = map(shown, (view.source, view.denoised, view.noise))
    sigma = np.float32(view.sigma_before / view.unit or 1)
    removed = np.asarray(0.5 + (source - denoised) / (2 * REMOVED_SIGMAS * sigma), np.float32)
    checks = (
        f"Shift {view.shift:+.1f}%, residual {view.residual:.2f}, held back {view.held_back:.1f}%"
    )
    panels: dict[str, Pixels] = {
        f"Source, noise {view.sigma_before:.3g}": source,
        f"Denoised, noise {view.sigma_after:.3g}": denoised,
        f"Removed: anatomy here is harm\n{checks}": removed,
        f"Noise map, white is {2 * view.sigma_before:.3g}": noise / (2 * sigma),
    }
    if view.prior:
        panels["Prior"] = shown(view.prior)
    if view.references:
        reference = Image.open(io.BytesIO(client.reference_image(view.references[0])))
        panels["Reference"] = np.asarray(reference, np.float32) / np.float32(255)
    if view.attention:
        panels["Attention S"] = shown(view.attention)
    elif view.references:
        panels[NO_MATCH] = np.zeros_like(source)
    return panels
