"""Tells a file's format by its content, since clients mislabel bodies and exports drop suffixes."""

import io
from pathlib import PurePosixPath

from cstd_denoising.formats import nifti
from cstd_denoising.formats.codes import FileCode
from cstd_denoising.formats.containers import GZIP, Member, gunzip
from cstd_denoising.formats.dicom.header import is_dicom
from cstd_denoising.formats.dicom.scan import DicomScan
from cstd_denoising.formats.hdf5 import Hdf5Scan
from cstd_denoising.formats.limits import Limits, parsing
from cstd_denoising.formats.npy import NpyScan
from cstd_denoising.formats.png import PngScan
from cstd_denoising.formats.scan import Scan
from cstd_shared.errors import CstdError
from cstd_shared.library_codes import LibraryCode

SIGNATURES = (
    (b"\x89PNG\r\n\x1a\n", "PNG file", PngScan),
    (b"\x93NUMPY", ".npy file", NpyScan),
    (b"\x89HDF\r\n\x1a\n", "HDF5 file", Hdf5Scan),
)


def read(content: bytes, limits: Limits, *, force: bool = False) -> Scan:
    if gzipped := content.startswith(GZIP):
        content = gunzip(io.BytesIO(content), limits).read()
    if not content:
        raise FileCode.EMPTY.error("The file is empty.")
    for signature, name, reader in SIGNATURES:
        if content.startswith(signature):
            with parsing(name):
                return reader(content, limits)
    if kind := nifti.header_class(content):
        with parsing("NIfTI file"):
            return nifti.NiftiScan(content, kind, limits, gzipped=gzipped)
    if is_dicom(content):
        with parsing("DICOM file"):
            return DicomScan(content, limits, force=force)
    detail = "This is not DICOM, NIfTI (.nii or .nii.gz), PNG, .npy or fastMRI .h5."
    raise FileCode.UNSUPPORTED_FORMAT.error(detail)


def read_series(
    members: list[Member], limits: Limits, *, force: bool = False
) -> tuple[dict[Member, Scan], dict[Member, CstdError]]:
    """Each file as a scan, or the reason why it is none."""
    scans: dict[Member, Scan] = {}
    rejected: dict[Member, CstdError] = {}
    instances, frames, pixels = set(), 0, 0
    for member in members:
        try:
            scan = read(member.read(), limits, force=force)
            if scan.instance in instances:
                raise FileCode.DUPLICATE.error()
        except CstdError as error:
            rejected[member] = type(error)(
                error.code, error.detail
            )  # Its traceback holds the file.
            continue
        frames, pixels = frames + len(scan.layouts), pixels + scan.stored.size
        limits.check_series(frames, pixels)
        scans[member] = scan
        instances.add(scan.instance or member.name)
    return scans, rejected


def subject_of(scan: Scan, name: str, given: str | None = None) -> str:
    if subject := given or scan.subject or PurePosixPath(name).parent.name:
        return subject
    raise LibraryCode.NO_SUBJECT.error()
