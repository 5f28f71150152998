import errno
import gzip
import io
import resource
import weakref
import zipfile
from contextlib import suppress
from itertools import permutations
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pydicom import uid

from cstd_denoising.formats.containers import Member, unpack
from cstd_denoising.formats.limits import Limits
from cstd_denoising.formats.reading import read, read_series
from cstd_denoising.formats.series import group
from cstd_denoising.formats.stacks import arrange
from cstd_shared.errors import (
    CstdError,
    InvalidInput,
    PassedOver,
    TooLarge,
    Unavailable,
    UnsupportedFormat,
)
from scans import (
    DERIVATION,
    brain,
    dicom,
    multipart,
    npy,
    parsed,
    png,
    saved,
    scan_of,
    series,
    zipped,
)

GREY = (brain() * 200).astype(np.uint8)
VOLUME = np.random.default_rng(0).integers(0, 999, (20, 22, 24)).astype(np.int16)


def nifti(array=VOLUME, voxel=(1, 1, 1), kind=nibabel.Nifti1Image):
    return kind(array, np.diag([*voxel, 1.0]))


def h5(**datasets):
    file = io.BytesIO()
    with h5py.File(file, "w") as opened:
        opened.update(datasets)
        opened.attrs["patient_id"] = "ab12"
    return file.getvalue()


def recoded(syntax):
    dataset = parsed(dicom(brain(shape=(32, 32))))
    if syntax.is_compressed:
        dataset.compress(syntax)
    dataset.file_meta.TransferSyntaxUID = syntax
    return saved(dataset)


SAMPLES = [
    *map(
        recoded,
        [
            uid.ImplicitVRLittleEndian,
            uid.ExplicitVRLittleEndian,
            uid.DeflatedExplicitVRLittleEndian,
        ],
    ),
    png(GREY[:32, :32]),
    npy(brain(shape=(16, 16))),
    nifti(VOLUME[..., :2]).to_bytes(),
    gzip.compress(nifti(VOLUME[..., :2]).to_bytes()),
]
SAMPLES += [zipped(SAMPLES[:2], zipfile.ZIP_DEFLATED), multipart(SAMPLES[:2])]
edits = st.lists(st.tuples(st.integers(0, 1400), st.integers(0, 255)), max_size=4)


def damaged(content, changes, keep):
    changed = bytearray(content)
    for place, value in changes:
        changed[place % len(changed)] = value
    return bytes(changed[: round(keep * len(changed))])


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=600)
@given(st.sampled_from(SAMPLES), edits, st.one_of(st.just(1), st.floats(0, 1)))
def test_a_damaged_file_is_read_soundly_or_refused_by_name(sample, changes, keep):
    content, limits = damaged(sample, changes, keep), Limits(max_pixels=1 << 20)
    with suppress(CstdError):
        container = unpack(io.BytesIO(content), limits)
        for file in [member.read() for member in container[1]] if container else [content]:
            for stack in arrange(read(file, limits).frames):
                assert all(np.isfinite(frame.pixels()).all() for frame in stack.frames)


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEGLSLossless, uid.JPEG2000Lossless])
def test_a_damaged_codestream_costs_one_file(syntax):
    content = recoded(syntax)
    start = content.rindex(b"\xfe\xff\x00\xe0") + 8
    with pytest.raises(InvalidInput, match="damaged"):
        scan_of(content[:start] + b"\xff" * 40 + content[start + 40 :])
    assert np.array_equal(scan_of(content).stored, scan_of(SAMPLES[0]).stored)


@pytest.mark.parametrize("sample", SAMPLES[:7])
def test_half_a_file_is_refused(sample):
    with pytest.raises(InvalidInput, match="truncated"):
        scan_of(sample[: len(sample) * 3 // 4])


@pytest.mark.parametrize("order", [*permutations(range(3))])
@pytest.mark.parametrize("flips", [(1, 1, 1), (-1, 1, -1), (1, -1, -1)])
def test_however_a_volume_is_stored_its_slices_are_the_same(order, flips):
    source = nifti(voxel=(1, 1, 3))
    turned = source.as_reoriented(np.column_stack([order, flips]))
    [ours], [theirs] = (arrange(scan_of(image.to_bytes()).frames) for image in (source, turned))
    assert np.array_equal(ours.frames[0].pixels(), VOLUME[::-1, ::-1, 0].T)
    for a, b in zip(ours.frames, theirs.frames, strict=True):
        assert np.array_equal(a.pixels(), b.pixels())
        assert np.allclose(a.geometry, b.geometry)


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_nifti_keeps_its_scaling_geometry_and_extensions(kind):
    source = nifti(np.stack([VOLUME, VOLUME], -1) * 0.37 + 5, (0.001, 0.001, 0.002), kind)
    source.set_data_dtype(">i2")
    source.header.set_xyzt_units("meter", "sec")
    source.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"kept"))
    scan = scan_of(gzip.compress(source.to_bytes()))
    stacks = arrange(scan.frames)
    assert [len(stack.frames) for stack in stacks] == [24, 24]
    assert stacks[0].neighbours(0)[1].closeness == pytest.approx(1 / 2)
    stored = scan.stored.copy("K")
    for frame in scan.frames:
        frame.write(frame.pixels() / 2 + 20, stored)
    content = scan.encode(stored, DERIVATION)
    result = kind.from_bytes(gzip.decompress(content))
    assert np.allclose(result.get_fdata(), source.get_fdata() / 2 + 20, atol=0.02)
    assert np.allclose(result.affine, source.affine)
    assert result.header.extensions[0].get_content() == b"kept"
    with pytest.raises(PassedOver, match="already"):
        scan_of(content)


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize(
    ("slices", "voxel", "stated"),
    [
        (5, (1, 1.3, 1), False),
        (5, (1, 3, 1), False),
        (18, (1, 1.3, 1), False),
        (60, (1, 1, 3), False),
        (60, (1, 1.3, 1), True),
    ],
)
def test_slices_are_found_along_any_axis(axis, slices, voxel, stated):
    order = np.roll(range(3), axis + 1)
    image = nifti(np.zeros(np.array([64, 56, slices])[order], "u1"), np.array(voxel)[order])
    image.header.set_dim_info(slice=axis if stated else None)
    frames = scan_of(image.to_bytes()).frames
    assert (len(frames), sorted(frames[0].shape)) == (slices, [56, 64])


def test_a_qfac_of_0_means_1():
    image = nifti(voxel=(1, 1, 3))
    image.set_qform(image.affine, 1)
    image.set_sform(None, 0)
    content = image.to_bytes()
    ours, theirs = (scan_of(c).frames[5] for c in (content, content[:76] + bytes(4) + content[80:]))
    assert np.array_equal(ours.geometry, theirs.geometry)


def test_descrip_names_the_model_and_cuts_no_field_in_two():
    image = nifti()
    image.header["descrip"] = "TE=2.3;Time=123456.000;phase=1"
    scan = scan_of(image.to_bytes())
    made = DERIVATION._replace(model="cstd-default-0a1b2c3d4e5f", strength=0.75)
    descrip = nibabel.Nifti1Image.from_bytes(scan.encode(scan.stored, made)).header["descrip"]
    assert (
        descrip == b"TE=2.3;Time=123456.000;CSTD denoised cstd-default-0a1b2c3d4e5f strength=0.75"
    )


@pytest.mark.parametrize("kind", [nibabel.Nifti1Pair, nibabel.Nifti2Pair, nibabel.Spm2AnalyzeImage])
@pytest.mark.parametrize("zipping", ["", ".gz"])
def test_a_pair_is_read_and_written_as_two_files(kind, zipping, tmp_path):
    source = nifti(VOLUME * 0.37, (1, 3, 1), kind)
    source.set_data_dtype("i2")
    source.to_filename(tmp_path / f"a.img{zipping}")
    [found] = group([Member(str(p), p.read_bytes) for p in sorted(tmp_path.iterdir())], Limits())
    scans, _ = read_series(found.members, Limits())
    for member, scan in scans.items():
        stored = scan.stored.copy("K")
        for frame in scan.frames:
            frame.write(frame.pixels() / 2, stored)
        Path(member.name).write_bytes(scan.encode(stored, DERIVATION))
    assert [len(scan.frames) for scan in scans.values()] == [22, 0]
    result = nibabel.load(tmp_path / f"a.hdr{zipping}")
    assert np.allclose(result.get_fdata(), source.get_fdata() / 2, atol=0.02)
    assert b"CSTD" in result.header["descrip"].item()


@pytest.mark.parametrize(
    ("shape", "plane"),
    [
        ((20, 64, 48), (64, 48)),
        ((64, 48, 20), (64, 48)),
        ((64, 20, 48), (64, 48)),
        ((64, 48, 5), (64, 48)),
        ((64, 48, 5, 1), (64, 48)),
        ((32, 32, 90), (32, 32)),
        ((90, 32, 32), (32, 32)),
        ((64, 48, 20, 30), (64, 48)),
        ((30, 20, 64, 48), (64, 48)),
    ],
)
def test_an_array_is_sliced_in_numpys_order_or_in_nibabels(shape, plane):
    assert {frame.shape for frame in scan_of(npy(np.zeros(shape, "f2"))).frames} == {plane}


@pytest.mark.parametrize("axis", [0, 2])
def test_where_the_shape_does_not_tell_the_slices_are_what_differs_most(axis):
    slices = [brain(level, (48, 44)) for level in np.random.default_rng(0).integers(40, 130, 40)]
    assert np.array_equal(scan_of(npy(np.stack(slices, axis))).frames[7].pixels(), slices[7])


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "P"])
def test_grey_png_is_the_same_however_it_was_saved(mode):
    file = io.BytesIO()
    Image.fromarray(GREY).convert(mode).save(file, "PNG")
    scan = scan_of(file.getvalue())
    assert np.array_equal(scan.frames[0].pixels(), GREY)
    result = Image.open(io.BytesIO(scan.encode(GREY // 2, DERIVATION)))
    assert np.array_equal(result.convert("L"), GREY // 2)


@pytest.mark.parametrize("sample", SAMPLES[:7])
def test_pixels_are_freed_without_the_garbage_collector(sample):
    scan = scan_of(sample)
    arrange(scan.frames)
    alive = weakref.ref(scan)
    del scan
    assert alive() is None


def test_fastmri_files_give_their_images_and_patient():
    scan = scan_of(h5(reconstruction_rss=VOLUME * np.float32(1e-7)))
    assert (scan.subject, len(scan.frames), scan.frames[3].shape) == ("ab12", 20, (22, 24))


@pytest.mark.parametrize(
    ("content", "kind", "code"),
    [
        (b"", InvalidInput, "empty"),
        (b"just some text" * 20, UnsupportedFormat, "unsupported_format"),
        (npy(brain() * np.nan), InvalidInput, "not_finite"),
        (npy(np.where(brain() > 0.5, np.inf, np.nan)), InvalidInput, "not_finite"),
        (npy(np.zeros((16, 24_000), np.uint8)), TooLarge, "too_many_pixels"),
        (npy(np.zeros((100_000, 16), np.uint8)), TooLarge, "too_many_pixels"),
        (npy(brain().astype(complex)), PassedOver, "not_magnitude"),
        (npy(np.array([{}] * 3)), PassedOver, "not_magnitude"),
        (npy(np.zeros(500)), InvalidInput, "not_an_image"),
        (npy(np.zeros((64, 8, 8))), InvalidInput, "too_small"),
        (npy(np.zeros((64, 64, 3), np.uint8)), InvalidInput, "ambiguous_axes"),
        (npy(np.zeros((20, 22, 24, 26))), InvalidInput, "ambiguous_axes"),
        (nibabel.Nifti1Pair(VOLUME, None).header.binaryblock, InvalidInput, "half_a_pair"),
        (png(np.dstack([GREY, GREY, 0 * GREY])), PassedOver, "colour"),
        (h5(kspace=VOLUME), UnsupportedFormat, "unsupported_format"),
        (
            h5(reconstruction_rss=h5py.ExternalLink("other.h5", "/x")),
            UnsupportedFormat,
            "unsupported_format",
        ),
        (dicom(Rows=60000, Columns=60000), TooLarge, "too_many_pixels"),
        (dicom(NumberOfFrames=10**8), TooLarge, "too_many_frames"),
        (png(np.zeros((3000, 3000), np.uint8)), TooLarge, "too_many_pixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_cause_is_named(content, kind, code):
    with pytest.raises(kind) as raised:
        scan_of(content)
    assert raised.value.code == code


def test_limits_hold_after_decompression():
    limits, large = Limits(max_bytes=100_000), parsed(dicom(np.zeros((512, 512), np.float32)))
    large.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    for content in (gzip.compress(bytes(200_000)), saved(large)):
        with pytest.raises(TooLarge):
            read(content, limits)
    with pytest.raises(TooLarge):
        unpack(io.BytesIO(zipped([bytes(200_000)], zipfile.ZIP_DEFLATED)), limits)


def test_the_byte_limit_is_of_all_the_series_of_a_request():
    packed = gzip.compress(npy(np.zeros((200, 200), np.uint8)))
    limits = Limits(max_bytes=100_000)
    _, members = unpack(io.BytesIO(zipped([packed] * 3)), limits)
    for member in members[:2] * 2:
        assert read_series([member], limits)[0][member].unpacked_bytes == 40_128
    with pytest.raises(TooLarge, match="100,000 bytes"):
        read_series(members[2:], limits)


def test_deflated_dicom_in_a_zip_is_held_against_the_limit_as_soon_as_it_is_sorted():
    deflated = parsed(dicom(np.zeros((150, 150), np.float32)))
    deflated.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    limits = Limits(max_bytes=100_000)
    _, members = unpack(io.BytesIO(zipped([saved(deflated)] * 3)), limits)
    assert len(group(members[:2], limits)) == 1
    with pytest.raises(TooLarge, match="100,000 bytes"):
        group(members, limits)


@pytest.mark.parametrize(
    ("fault", "code"), [(MemoryError(), "out_of_memory"), (OSError(errno.ENOSPC, ""), "no_space")]
)
def test_our_own_fault_is_not_blamed_on_the_file(fault, code):
    def fail():
        raise fault

    with pytest.raises(Unavailable) as raised:
        group([Member("a", fail)], Limits())
    assert raised.value.code == code


def test_a_full_temporary_folder_is_not_blamed_on_the_archive():
    body = gzip.compress(zipped([bytes(10 << 20)]), 1)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (9 << 20, before[1]))
    try:
        with pytest.raises(Unavailable, match="no room"):
            unpack(io.BytesIO(body), Limits())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_nan_is_outside_and_stays_where_it_was():
    image = np.where(brain() > 0.1, brain(), np.nan)
    scan = scan_of(npy(image))
    [frame], stored = scan.frames, scan.stored.copy()
    assert np.array_equal(frame.pixels(), np.nan_to_num(image))
    frame.write(frame.pixels() + 1, stored)
    assert np.allclose(stored, image + 1, equal_nan=True)


@pytest.mark.parametrize("how", [{"boundary": "x" * 73, "tail": b""}, {"lead": b"\r\n"}])
def test_multipart_is_read_as_clients_send_it_and_refused_when_cut(how):
    body = multipart(SAMPLES[:3], **how)
    assert [member.read() for member in unpack(io.BytesIO(body), Limits())[1]] == SAMPLES[:3]
    for end in (-8, len(body) // 2):
        with pytest.raises(InvalidInput, match="closing boundary"):
            unpack(io.BytesIO(body[:end]), Limits())


def test_names_in_an_archive_stay_inside_and_apart():
    names = ["../../a", "/a", "A", "C:\\x\\..\\b", "Report.json"]
    _, members = unpack(io.BytesIO(zipped(dict.fromkeys(names, b""))), Limits())
    assert [member.name for member in members] == [
        *("a", "duplicate-1/a", "duplicate-2/A", "C_/x/b", "duplicate-1/Report.json")
    ]


@settings(max_examples=8)
@given(st.randoms(use_true_random=False))
def test_stacks_keep_echoes_and_times_apart_in_any_order(random):
    shared = {"FrameOfReferenceUID": "1.2", "spacing": 2}
    kinds = [(time, echo) for time in (1, 2) for echo in (10, 90)]
    images = [brain(shape=(16, 16))] * 5
    files = [
        file
        for time, echo in kinds
        for n, file in enumerate(
            series(images, TemporalPositionIdentifier=time, EchoTime=echo, **shared)
        )
        if n not in (2, 3)
    ]
    random.shuffle(files)
    stacks = arrange(frame for file in files for frame in scan_of(file).frames)
    assert len(stacks) == len(kinds)
    for stack in stacks:
        assert [frame.scan.dataset.InstanceNumber for frame in stack.frames] == [1, 2, 5]
        near = [[n.closeness for n in stack.neighbours(k) if n] for k in range(3)]
        assert near == [[1 / 2], [1 / 2], []]


def test_repeats_that_the_header_does_not_tell_apart_stand_alone():
    files = [f for _ in range(2) for f in series([brain()] * 3, FrameOfReferenceUID="1.2")]
    assert len(arrange(frame for file in files for frame in scan_of(file).frames)) == 6
