"""Tells a file's format by its content, since clients mislabel bodies and exports drop suffixes."""

from collections.abc import Mapping

from cstd_denoising.formats import nifti, triage
from cstd_denoising.formats.codes import FileCode
from cstd_denoising.formats.containers import Member
from cstd_denoising.formats.dicom.header import is_dicom
from cstd_denoising.formats.dicom.scan import DicomScan
from cstd_denoising.formats.hdf5 import Hdf5Scan
from cstd_denoising.formats.limits import Limits, Tally, ends_request, parsing
from cstd_denoising.formats.names import split, with_companions
from cstd_denoising.formats.npy import NpyScan
from cstd_denoising.formats.png import PngScan
from cstd_denoising.formats.scan import Scan
from cstd_denoising.formats.subjects import subject_in
from cstd_shared.errors import CstdError

SIGNATURES = (
    (b"\x89PNG\r\n\x1a\n", "PNG file", PngScan),
    (b"\x93NUMPY", ".npy file", NpyScan),
    (b"\x89HDF\r\n\x1a\n", "HDF5 file", Hdf5Scan),
)


def read(content: bytes, limits: Limits, *, force: bool = False) -> Scan:
    return read_member(Member("file", lambda: content), limits, force=force)


def read_member(
    member: Member, limits: Limits, companions: Mapping[str, Member] = {}, *, force: bool = False
) -> Scan:
    """`companions` are its sidecars or its .hdr, as `with_companions` finds them."""
    content, gzipped = member.plain(limits)
    header = companions[".hdr"].plain(limits)[0] if ".hdr" in companions else b""
    if nifti.is_pair_header(header):
        with parsing(".hdr and .img pair"):
            scan: Scan = nifti.NiftiScan(nifti.File(content, gzipped), limits, header)
    else:
        scan = _by_content(member.name, content, limits, gzipped=gzipped, force=force)
    if gzipped:
        scan.unpacked_bytes = max(scan.unpacked_bytes, len(content))
    member.charge(scan.unpacked_bytes, limits)
    if not isinstance(scan, DicomScan):
        triage.check_stated(scan, member.name, companions, limits, force=force)
        if not force:
            with parsing("image"):
                triage.check_values(scan)
    return scan


def read_series(
    members: list[Member], limits: Limits, *, force: bool = False
) -> tuple[dict[Member, Scan], dict[Member, CstdError]]:
    """Each file as a scan, or the reason why it is none."""
    scans: dict[Member, Scan] = {}
    rejected: dict[Member, CstdError] = {}
    instances, frames, pixels, tally = set(), 0, 0, Tally()
    for member, companions in with_companions(members).items():
        rejected |= dict.fromkeys(companions.values(), FileCode.SIDECAR.error())
        header = companions.get(".hdr")
        try:
            counted = member._replace(tally=member.tally or tally)
            scan = read_member(counted, limits, companions, force=force)
            if scan.instance in instances:
                raise FileCode.DUPLICATE.error()
        except CstdError as error:
            if ends_request(error):
                raise
            # A copy, since the traceback holds the file.
            rejected[member] = rejected[header or member] = type(error)(error.code, error.detail)
            continue
        frames, pixels = frames + len(scan.layouts), pixels + scan.stored.size
        limits.check_series(frames, pixels)
        scans[member] = scan
        instances.add(scan.instance or member.name)
        if header and isinstance(scan, nifti.NiftiScan):
            scans[header] = nifti.PairHeader(nifti.File(*header.plain(limits)))
            del rejected[header]
    return scans, rejected


def subject_of(scan: Scan, name: str, given: str | None = None) -> str:
    return given or scan.subject or subject_in(name)


def _by_content(name: str, content: bytes, limits: Limits, *, gzipped: bool, force: bool) -> Scan:
    if not content:
        raise FileCode.EMPTY.error("The file is empty.")
    for signature, kind, reader in SIGNATURES:
        if content.startswith(signature):
            with parsing(kind):
                return reader(content, limits)
    if nifti.is_single(content):
        with parsing("NIfTI file"):
            return nifti.NiftiScan(nifti.File(content, gzipped), limits)
    if is_dicom(content):
        with parsing("DICOM file"):
            return DicomScan(content, limits, force=force)
    if nifti.is_pair_header(content) and (content[344:348] == b"ni1\0" or split(name)[1] == ".hdr"):
        raise FileCode.HALF_A_PAIR.error()
    if split(name)[1] == ".img":
        detail = "This .img is no DICOM, and no .hdr of the same name came with it."
        raise FileCode.UNSUPPORTED_FORMAT.error(detail)
    detail = "This is not DICOM, NIfTI (.nii or .nii.gz), PNG, .npy or fastMRI .h5."
    raise FileCode.UNSUPPORTED_FORMAT.error(detail)
