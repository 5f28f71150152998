"""Which results a PACS must take for the same, and which for new ones."""

import numpy as np
import pytest
from pydicom import uid

from cstd.simulation.files import as_enhanced
from scans import DERIVATION, dicom, noisy_slices, parsed, saved, scan_of, series

SMALL = np.stack(noisy_slices(3, (32, 32)))
SOURCE = dicom(SMALL[0])


def result(content, **derivation):
    scan, made = scan_of(content), DERIVATION._replace(**derivation)
    dataset = parsed(scan.encode(scan.stored, made))
    assert dataset.SOPInstanceUID == scan.result_uid(made)
    return dataset


def corrected(content, **attributes):
    dataset = parsed(content)
    dataset.update(attributes)
    return saved(dataset)


@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        ("PatientName", "Corrected^Name"),
        ("PatientID", "other"),
        ("PatientBirthDate", "19700101"),
        ("PatientSex", "F"),
        ("StudyInstanceUID", "1.2.3"),
        ("AccessionNumber", "A7"),
        ("Laterality", "L"),
    ],
)
def test_a_corrected_patient_or_study_gives_another_series(keyword, value):
    before, after = result(SOURCE), result(corrected(SOURCE, **{keyword: value}))
    assert before.SeriesInstanceUID != after.SeriesInstanceUID
    assert before.SOPInstanceUID != after.SOPInstanceUID


@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        ("PixelData", parsed(SOURCE).pixel_array[::-1].tobytes()),
        ("ImageOrientationPatient", [-1, 0, 0, 0, 1, 0]),
        ("RescaleSlope", 2),
    ],
    ids=["pixels", "orientation", "rescale"],
)
def test_another_picture_gives_another_instance_of_the_same_series(keyword, value):
    before, after = result(SOURCE), result(corrected(SOURCE, **{keyword: value}))
    assert before.SeriesInstanceUID == after.SeriesInstanceUID
    assert before.SOPInstanceUID != after.SOPInstanceUID


def test_instances_that_come_one_by_one_make_the_series_that_they_make_together():
    files = series(SMALL)
    alone = [result(file) for file in files]
    together = [result(file, drew_on=(scan_of(files[n - 1]),)) for n, file in enumerate(files)]
    assert len({one.SeriesInstanceUID for one in alone + together}) == 1
    assert [one.SOPInstanceUID for one in alone] == [one.SOPInstanceUID for one in together]


def test_strengths_are_told_apart_in_a_list_of_series():
    source = corrected(SOURCE, SeriesDescription="x" * 64)
    assert [result(source, strength=s).SeriesDescription for s in (1, 0.75)] == [
        "x" * 59 + " CSTD",
        "x" * 54 + " CSTD 0.75",
    ]


def test_an_enhanced_result_names_each_image_of_a_prior_once():
    source, prior = as_enhanced(SMALL), series(SMALL, patient="ENHANCED")
    made = result(source, drew_on=tuple(map(scan_of, prior)))
    assert [study.StudyInstanceUID for study in made.SourceImageEvidenceSequence] == [
        parsed(file).StudyInstanceUID for file in (source, prior[0])
    ]
    named = [e.value for e in made.iterall() if e.keyword == "ReferencedSOPInstanceUID"]
    assert [named.count(parsed(file).SOPInstanceUID) for file in prior] == [1, 1, 1]


def test_a_sop_class_in_the_file_meta_alone_is_enough():
    dataset = parsed(SOURCE)
    del dataset.SOPClassUID
    made = result(saved(dataset, enforce_file_format=False))
    assert made.SOPClassUID == uid.MRImageStorage
    assert made.SOPInstanceUID == result(SOURCE).SOPInstanceUID
