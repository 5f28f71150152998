"""What is passed over among files that are not DICOM, and whose scan a file is."""

import json
from contextlib import ExitStack
from pathlib import Path

import nibabel
import numpy as np
import pytest
from scipy import ndimage

from cstd.export.folders import with_folders
from cstd_denoising.formats.containers import Member
from cstd_denoising.formats.limits import Limits
from cstd_denoising.formats.reading import read_series, subject_of
from cstd_denoising.formats.subjects import check_apart, has_subject, subject_in
from cstd_shared.errors import InvalidInput, PassedOver
from scans import brain, noisy, npy, png, scan_of, write

RANDOM = np.random.default_rng(0)
CLEAN = np.stack([brain(level) for level in (80, 84, 88)], -1)
NOISY, HEAD = noisy(CLEAN), CLEAN > 0.1
REAL, IMAGINARY = RANDOM.normal(0, 0.05, (2, *CLEAN.shape))
RAMP = np.linspace(0, 1, len(CLEAN))[:, None, None]
PHASE = np.angle((CLEAN + REAL + 1j * IMAGINARY) * np.exp(14j * RAMP))
LABELS = np.array([0, 2, 3, 41, 42])[np.digitize(CLEAN, [0.1, 0.5, 0.7, 0.9])]
PARCELS = RANDOM.integers(1001, 1200, (12, 10, 3)).repeat(8, 0).repeat(8, 1)
ROWS, COLUMNS, _ = np.indices(CLEAN.shape)
DISC = np.hypot(ROWS - 48, COLUMNS - 40) < 30
HOUNSFIELD = np.select([HEAD, ndimage.binary_dilation(HEAD)], [40 * CLEAN, 900], -1000) + 200 * REAL

OTHER = {
    "phase in radians": (PHASE, "not_magnitude"),
    "phase from 0": (PHASE + np.pi, "not_magnitude"),
    "masked phase": (PHASE * HEAD, "not_magnitude"),
    "signed phase": ((PHASE / np.pi * 4095).astype("i2"), "not_magnitude"),
    "12-bit phase": (((PHASE / np.pi + 1) * 2047.5).astype("u2") * HEAD, "not_magnitude"),
    "labels": (LABELS.astype("i2"), "derived_map"),
    "labels as floats": (np.where(HEAD, LABELS, np.nan), "derived_map"),
    "an atlas": (ndimage.rotate(PARCELS, 20, order=0, reshape=False) * 1.0 * HEAD, "derived_map"),
    "a mask": (HEAD.astype("u1"), "derived_map"),
    "a mask of 255": (DISC.astype("u1") * 255, "derived_map"),
    "CT": (HOUNSFIELD.astype("i2"), "not_mr"),
    "ADC": (HEAD * np.where(CLEAN < 0.5, 3e-3, 8e-4) * (1 + REAL), "derived_map"),
}
MAGNITUDES = {
    "z-scored": (NOISY - NOISY.mean()) / NOISY.std(),
    "z-scored in a mask": HEAD * (NOISY - NOISY[HEAD].mean()) / NOISY[HEAD].std(),
    "z-scored and clipped": (30 * REAL + 4 * CLEAN - 1).clip(-3, 3),
    "stripped": NOISY * HEAD,
    "stripped and tiny": NOISY * HEAD * 1e-3,
    "filled with -1000": np.where(HEAD, 400 * NOISY, -1000),
    "8-bit": (NOISY * 180).clip(0, 255).astype("u1"),
    "dim": (NOISY * 12).round().astype("u1"),
    "saturated": (NOISY * 8000).clip(0, 4095).astype("u2"),
    "enlarged": (NOISY * 180).astype("u2")[30:60, 20:50].repeat(4, 0).repeat(4, 1),
    "Gaussian noise": 1000 * (CLEAN + 4 * REAL),
    "noise alone": 20 * REAL,
    "an even phantom": (noisy(DISC * 1.0, 0.01) * 3950).clip(0, 4095).astype("u2"),
    "an even phantom without noise": DISC * 1000.0,
    "a shaded phantom without noise": (DISC * (100 + 12 * RAMP)).astype("u1"),
    "a template": CLEAN,
    "an 8-bit template": (CLEAN * 200).clip(0, 255).astype("u1"),
}


def nifti(array=NOISY, **fields):
    image = nibabel.Nifti1Image(array, np.eye(4))
    for field, value in fields.items():
        image.header[field] = value
    return image.to_bytes()


def outcome(files, **options):
    """Of the first file: its scan, or the code of its rejection."""
    members = [Member(name, content.__bytes__) for name, content in files.items()]
    scans, rejected = read_series(members, Limits(), **options)
    return scans.get(members[0]) or rejected[members[0]].code


@pytest.mark.parametrize(("array", "code"), OTHER.values(), ids=OTHER)
def test_what_is_plainly_no_magnitude_is_passed_over_unless_forced(array, code):
    for content in (nifti(array), npy(array[..., 1])):
        assert outcome({"a": content}) == code
        assert scan_of(content, force=True).frames


def test_a_mask_is_told_in_a_png_and_among_empty_slices():
    sparse = np.zeros((40, 40, 90), "u1")
    sparse[10:16, 10:16, 37:39] = 1
    for content in (png(DISC[..., 0].astype("u1") * 255), nifti(sparse)):
        assert outcome({"a": content}) == "derived_map"


@pytest.mark.parametrize("array", MAGNITUDES.values(), ids=MAGNITUDES)
def test_a_magnitude_is_taken_however_it_was_saved(array):
    assert scan_of(nifti(array)).frames
    assert scan_of(npy(array[..., 1])).frames


def test_of_all_real_images_only_the_masks_are_passed_over(data):
    paths = [*data.rglob("*.nii.gz"), *data.rglob("*.png")]
    passed_over = [
        path for path in paths if isinstance(outcome({path.name: path.read_bytes()}), str)
    ]
    assert passed_over == [path for path in paths if path.name == "mask.nii.gz"]


@pytest.mark.parametrize(
    ("name", "sidecar", "code"),
    [
        ("sub-1_part-phase_bold", {}, "not_magnitude"),
        ("sub-1_ses-a_phasediff", {}, "not_magnitude"),
        ("sub-1_task-a_noRF", {}, "derived_map"),
        ("sub-1_T1map", {}, "derived_map"),
        ("sub-1_desc-brain_mask", {}, "derived_map"),
        ("fmap/sub-1_dir-AP_epi", {}, "derived_map"),
        ("sub-1_pet", {}, "not_mr"),
        ("a", {"ImageType": ["ORIGINAL", "PRIMARY", "P", "ND", "PHASE"]}, "not_magnitude"),
        ("a", {"ImageType": "DERIVED\\PRIMARY\\DIFFUSION\\ADC"}, "derived_map"),
        ("a", {"ImageType": ["DERIVED", "SECONDARY", "M", "CSTD"]}, "own_output"),
        ("a", {"Units": "Hz"}, "derived_map"),
        ("a", {"Modality": "CT"}, "not_mr"),
    ],
)
def test_a_bids_name_or_a_sidecar_decides_even_when_forced(name, sidecar, code):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        files = {f"{name}.nii": nifti(), f"{name}.json": json.dumps(sidecar).encode(encoding)}
        assert outcome(files, force=True) == code


def test_an_everyday_name_decides_little():
    mosaic = json.dumps({"ImageType": ["ORIGINAL", "PRIMARY", "M", "MOSAIC"], "Units": "arbitrary"})
    for name in ("arterial_phase", "t1_mask", "philips_real", "sub-1_part-mag_T1w", "sub-1_epi"):
        assert outcome({f"{name}.nii": nifti(), f"{name}.json": mosaic.encode()}).frames
    assert outcome({"dwi_ADC.nii": nifti()}) == "derived_map"
    assert outcome({"dwi_ADC.nii": nifti()}, force=True).frames


def test_a_broken_sidecar_is_not_taken_for_a_harmless_one():
    assert outcome({"a.nii": nifti(), "a.json": b'{"Units": "rad",'}) == "unreadable"


def test_only_the_intent_of_a_time_series_is_that_of_an_image():
    assert scan_of(nifti(intent_code=2001)).frames
    with pytest.raises(PassedOver, match="intent"):
        scan_of(nifti(intent_code=1002), force=True)


@pytest.mark.parametrize(
    ("name", "companions", "expected"),
    [
        ("a", {"a.bval": b"0 1000\r\n"}, True),
        ("a", {"a.json": b'{"ImageType": ["ORIGINAL", "PRIMARY", "DIFFUSION", "NONE"]}'}, True),
        ("sub-1_run-2_dwi", {}, True),
        ("a", {"a.bval": b"0.000e+00 0.000e+00"}, False),
        ("a", {"b.bval": b"0 1000"}, False),
        ("sub-1_task-dwi_bold", {}, False),
    ],
)
def test_diffusion_is_known_by_evidence(name, companions, expected):
    assert outcome({f"{name}.nii": nifti()} | companions).is_diffusion == expected


@pytest.mark.parametrize(
    ("name", "subject"),
    [
        ("study/anna/1.png", "anna"),
        ("anna/anat/t1.nii", "anna"),
        ("study/017/visit_2/T1_axial/NIfTI/t1.nii", "017"),
        ("anna/2024-05-01/images/1.png", "anna"),
        ("raw/sub-01/ses-pre/anat/sub-01_ses-pre_T1w.nii.gz", "sub-01"),
        ("sub-01/other/t1.nii", "sub-01"),
        ("sub-study/p17/t1.nii", "p17"),
        ("sub-anna/anat/t1.nii", "sub-anna"),
        ("sub-anna/anat/sub-anna_T1w.nii", "sub-anna"),
        ("flat/sub-02_T1w.nii", "sub-02"),
        ("anat/t1.nii", None),
        ("duplicate-1/anat/t1.nii", None),
        ("Downloads/t1.nii", None),
        ("study/anat (1)/t1.nii", None),
        ("T1 - Copy (2)/t1.nii", None),
        ("patient (2)/anat/t1.nii", "patient (2)"),
        ("t1.nii", None),
        ("sub-01/anat/sub-02_T1w.nii", None),
    ],
)
def test_the_subject_is_no_folder_that_many_patients_have(name, subject):
    scan = scan_of(nifti())
    assert subject_of(scan, name, "given") == "given"
    if subject:
        assert subject_of(scan, name) == subject
    else:
        with pytest.raises(InvalidInput, match="give `subject`"):
            subject_of(scan, name)


def test_a_path_brings_the_folders_up_to_its_subject(tmp_path, monkeypatch):
    def names(*paths):
        with ExitStack() as stack:
            return [member.name for path in paths for member in with_folders(Path(path), stack)]

    folders = ("anna/ses-1/anat", "ben/anat", "sub-3/brain", "other/ben/anat", "Downloads")
    write(tmp_path, {f"{folder}/t1.nii": b"a" for folder in folders})
    monkeypatch.chdir(tmp_path / "ben")
    apart = names(tmp_path / "anna/ses-1/anat", "anat/t1.nii", "../sub-3/brain")
    assert [subject_in(name) for name in apart] == ["anna", "ben", "sub-3"]
    assert not has_subject(*names("../Downloads"))
    check_apart(apart)
    with pytest.raises(InvalidInput, match="different subjects"):
        check_apart(names("anat", "../other/ben/anat"))


def test_one_name_in_two_places_is_not_merged():
    check_apart(["s/T1/anna/a.nii", "s/T2/anna/a.nii", "s/a/1/IM1.dcm", "s/b/1/IM1.dcm"])
    for names in (["a/brain/t1.nii", "b/brain/t1.nii"], ["a/sub-1/t1.nii", "b/sub-1/t1.nii"]):
        with pytest.raises(InvalidInput, match="different subjects"):
            check_apart(names)
