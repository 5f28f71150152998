"""PNG: 8 or 16 bits of grey, also where it was saved as RGB or with a palette."""

import io

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngImageFile, PngInfo

from cstd_denoising.formats.codes import FileCode
from cstd_denoising.formats.layout import FrameLayout
from cstd_denoising.formats.limits import Limits
from cstd_denoising.formats.scan import MARK, Derivation, Scan, Stored

BIT_DEPTH_AT = 24


class PngScan(Scan):
    media_type = "image/png"

    def __init__(self, content: bytes, limits: Limits) -> None:
        image = PngImageFile(io.BytesIO(content))
        limits.check_image(1, image.height, image.width)
        if image.info.get("Software") == MARK:
            raise FileCode.OWN_OUTPUT.error()
        if image.is_animated or (content[BIT_DEPTH_AT] == 16 and image.mode != "I;16"):
            detail = "Animated and 16-bit colour PNG are not read; save it as plain greyscale."
            raise FileCode.UNSUPPORTED_FORMAT.error(detail)
        self._source = image if image.mode in ("L", "LA", "I;16", "RGB") else image.convert("RGBA")
        channels = np.atleast_3d(np.asarray(self._source))
        if channels.shape[2] >= 3 and np.ptp(channels[..., :3], axis=2).any():
            raise FileCode.COLOUR.error("The image is in colour, and MR magnitudes are grey.")
        super().__init__(channels[..., 0])
        self.layouts = [FrameLayout(np.s_[:, :])]

    def encode(self, stored: Stored, derivation: Derivation) -> bytes:
        image = Image.fromarray(stored).convert(self._source.mode)
        if self._source.mode.endswith("A"):
            image.putalpha(self._source.getchannel("A"))
        text, file = PngInfo(), io.BytesIO()
        text.add_text("Software", MARK)
        text.add_text("Comment", derivation.description)
        image.save(file, "PNG", pnginfo=text, dpi=self._source.info.get("dpi"), compress_level=3)
        return file.getvalue()
