"""Tells a file's format by its content, since clients mislabel bodies and exports drop suffixes."""

from pathlib import PurePosixPath

from cstd_denoising.formats import nifti
from cstd_denoising.formats.codes import FileCode
from cstd_denoising.formats.containers import Member
from cstd_denoising.formats.dicom.header import is_dicom
from cstd_denoising.formats.dicom.scan import DicomScan
from cstd_denoising.formats.hdf5 import Hdf5Scan
from cstd_denoising.formats.limits import Limits, Tally, ends_request, parsing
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
    return read_member(Member("file", lambda: content), limits, force=force)


def read_member(member: Member, limits: Limits, *, force: bool = False) -> Scan:
    content, gzipped = member.plain(limits)
    scan = _by_content(content, limits, gzipped=gzipped, force=force)
    if gzipped:
        scan.unpacked_bytes = max(scan.unpacked_bytes, len(content))
    member.count(scan.unpacked_bytes, limits)
    return scan


def _by_content(content: bytes, limits: Limits, *, gzipped: bool, force: bool) -> Scan:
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
    instances, frames, pixels, tally = set(), 0, 0, Tally()
    for member in members:
        try:
            scan = read_member(member._replace(tally=member.tally or tally), limits, force=force)
            if scan.instance in instances:
                raise FileCode.DUPLICATE.error()
        except CstdError as error:
            if ends_request(error):
                raise
            # A copy, since the traceback holds the file.
            rejected[member] = type(error)(error.code, error.detail)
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
