"""Drawn test objects: even regions, sharp edges, grids and thin lines, which anatomy lacks."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

SIDE = 384
OVERSAMPLING = 2


def draw_phantom(rng: np.random.Generator) -> NDArray[np.uint8]:
    """A vessel of even liquid with inserts in it, which are few or so many that they fill it."""
    side = SIDE * OVERSAMPLING
    image = Image.new("L", (side, side))
    canvas, liquid = ImageDraw.Draw(image), int(rng.integers(60, 256))

    def shape(centre: NDArray[np.float64], size: float, grey: int, corners: int) -> None:
        turns = np.exp(2j * np.pi * (np.arange(corners) + 0.5) / corners)
        stretch = np.exp(rng.normal(0, 0.6) * (rng.random() < 0.5 and size < side / 4))
        turned = np.exp(1j * rng.choice([0, rng.uniform(0, np.pi)]))
        outline = size * (turns.real * stretch + 1j * turns.imag / stretch) * turned
        canvas.polygon([(centre[0] + p.real, centre[1] + p.imag) for p in outline], grey)

    shape(
        rng.normal(side / 2, 20, 2), side * rng.uniform(0.3, 0.7), liquid, rng.choice([4, 96, 96])
    )
    for _ in range(round(np.exp(rng.uniform(0, 6)))):
        centre, kind = rng.uniform(0.1, 0.9, 2) * side, rng.random()
        faint = np.clip(liquid + rng.normal(0, 25), 0, 255)
        grey = int(rng.choice([0, faint, rng.uniform(0, 255)]))
        if kind < 0.75:
            shape(centre, np.exp(rng.uniform(1.3, 4.8)), grey, rng.choice([3, 4, 48, 48]))
        elif kind < 0.93:
            bends = centre + np.cumsum(rng.normal(rng.normal(0, 14, 2), 5, (12, 2)), 0)
            canvas.line([tuple(point) for point in bends], grey, int(rng.integers(2, 12)), "curve")
        else:
            pitch = rng.uniform(9, 60)
            radius = pitch * rng.uniform(0.1, 0.4)
            for place in np.ndindex(*rng.integers(1, 7, 2)):
                canvas.circle(tuple(centre + pitch * np.array(place)), radius, grey)
    return np.asarray(image.reduce(OVERSAMPLING))
