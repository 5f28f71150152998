"""A pack: training slices with their references, guides and priors chosen, in one file."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

SLICE = np.dtype(
    [
        ("subject", "i4"),
        ("held_out", "?"),  # The subject is for validation.
        ("stack", "i4"),  # The slices of a stack are consecutive, and adjacent in space.
        ("spacing", "f4"),  # Millimetres to the next slice of the stack.
        ("references", "i4", 4),  # The nearest slices of other training subjects.
        ("guides", "i4", 2),  # The same anatomy in another contrast, or -1.
        ("prior", "i4"),  # The subject's other exam, laid over this slice, or -1.
    ]
)


@dataclass(frozen=True)
class Pack:
    images: list[NDArray[np.uint8]]
    slices: NDArray[np.void]

    def save(self, path: Path) -> None:
        files = [compressed(image) for image in self.images]
        content, ends = np.frombuffer(b"".join(files), np.uint8), np.cumsum([*map(len, files)])
        with path.open("wb") as file:
            np.savez(file, slices=self.slices, content=content, ends=ends)

    @classmethod
    def load(cls, path: Path) -> "Pack":
        with np.load(path) as arrays:
            files = np.split(arrays["content"], arrays["ends"][:-1])
            images = [np.asarray(Image.open(io.BytesIO(file.tobytes()))) for file in files]
            slices = np.full(len(images), -1, SLICE)  # Format 1 has no priors.
            slices[list(arrays["slices"].dtype.names)] = arrays["slices"]
            return cls(images, slices)


def compressed(image: NDArray[np.uint8]) -> bytes:
    file = io.BytesIO()
    Image.fromarray(image).save(file, "PNG")
    return file.getvalue()
