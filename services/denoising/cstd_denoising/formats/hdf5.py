"""The .h5 files of fastMRI and M4Raw, whose root-sum-of-squares images are read."""

import io

import h5py

from cstd_denoising.formats.codes import FileCode
from cstd_denoising.formats.layout import FrameLayout
from cstd_denoising.formats.limits import Limits
from cstd_denoising.formats.scan import Derivation, Scan, Stored, check_type

IMAGES = "reconstruction_rss"


class Hdf5Scan(Scan):
    media_type = "application/x-hdf5"

    def __init__(self, content: bytes, limits: Limits) -> None:
        with h5py.File(io.BytesIO(content)) as file:
            # Links and external storage would read other files of this machine.
            inside = isinstance(file.get(IMAGES, getlink=True), h5py.HardLink)
            if not inside or file[IMAGES].is_virtual or file[IMAGES].external:
                raise FileCode.UNSUPPORTED_FORMAT.error(f"The HDF5 file holds no {IMAGES}.")
            images = file[IMAGES]
            check_type(images.dtype)
            limits.check_image(*images.shape)
            super().__init__(images[()])
            self.subject = str(file.attrs.get("patient_id", "")) or None
        self.layouts = [FrameLayout((n,)) for n in range(len(self.stored))]

    def encode(self, stored: Stored, derivation: Derivation) -> bytes:
        """The images alone: the k-space no longer belongs to them."""
        content = io.BytesIO()
        with h5py.File(content, "w") as file:
            file.create_dataset(IMAGES, data=stored, track_times=False)
            file.attrs["derivation"] = derivation.description
        return content.getvalue()
