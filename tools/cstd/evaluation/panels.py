"""Labelled slices side by side."""

from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from cstd_denoising.imaging.intensity import Pixels

WHITE = 1.1  # A little above bright tissue.
SIDE = 448


def side_by_side(*rows: Mapping[str, Pixels]) -> Image.Image:
    picture = Image.new("L", (SIDE * max(map(len, rows)), SIDE * len(rows)))
    for y, row in enumerate(rows):
        for x, (title, pixels) in enumerate(row.items()):
            panel = Image.fromarray(((pixels / WHITE).clip(0, 1) * 255).astype(np.uint8))
            panel = ImageOps.pad(panel, (SIDE, SIDE), Image.Resampling.BICUBIC)
            ImageDraw.Draw(panel).text(
                (10, 8), title, 255, font_size=18, stroke_width=2, stroke_fill=0
            )
            picture.paste(panel, (x * SIDE, y * SIDE))
    return picture
