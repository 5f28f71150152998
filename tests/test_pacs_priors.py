"""Which series of a PACS is taken for the prior."""

from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cstd_denoising.pacs.dicom_json import attributes
from cstd_denoising.pacs.priors import Profile, best_priors

TODAY = {
    "PatientID": "P",
    "IssuerOfPatientID": "HERE",
    "PatientBirthDate": "19700101",
    "StudyInstanceUID": "1",
    "SeriesInstanceUID": "1.1",
    "StudyDate": "20260101",
    "SeriesDescription": "t2_tse_tra",
    "BodyPartExamined": "HEAD",
    "Laterality": "L",
    "RepetitionTime": "4000",
    "EchoTime": "100",
    "ImageOrientationPatient": "1\\0\\0\\0\\1\\0",
}
EARLIER = TODAY | {"StudyInstanceUID": "2", "SeriesInstanceUID": "2.1", "StudyDate": "20250101"}
RENAMED = {"SeriesDescription": "Ax T2"}
SAGITTAL = {"ImageOrientationPatient": "0\\1\\0\\0\\0\\-1"}


def chosen(*changes, today=TODAY):
    """The indices of the changed copies of the earlier exam that fit, best first."""
    others = [
        Profile.of(EARLIER | {"SeriesInstanceUID": str(n)} | c) for n, c in enumerate(changes)
    ]
    return [others.index(prior) for prior in best_priors(Profile.of(today), others)]


@pytest.mark.parametrize(
    "change",
    [
        {"PatientID": "p"},
        {"IssuerOfPatientID": "THERE"},
        {"IssuerOfPatientID": ""},
        {"PatientBirthDate": "19800101"},
        {"StudyInstanceUID": "1"},
        {"SeriesInstanceUID": "1.1"},
        {"DerivationDescription": "CSTD denoised; model m"},
        {"BodyPartExamined": "KNEE"},
        {"Laterality": "R"},
        RENAMED | {"EchoTime": "15"},
        RENAMED | {"RepetitionTime": "500"},
        RENAMED | {"InversionTime": "2500"},
    ],
)
def test_what_is_never_a_prior(change):
    assert chosen(change, {}) == [1]


@pytest.mark.parametrize(
    "change",
    [
        RENAMED | {"RepetitionTime": "5200", "EchoTime": "85", "InversionTime": "0"},
        {"SeriesDescription": "T2 TSE TRA", "RepetitionTime": None, "EchoTime": ""},
        {"BodyPartExamined": "BRAIN"},
        {"BodyPartExamined": "", "Laterality": "", "PatientBirthDate": "", "StudyDate": ""},
    ],
)
def test_what_still_makes_a_prior(change):
    assert chosen(change) == [0]


def test_a_patient_without_an_id_has_no_prior():
    assert chosen({"PatientID": ""}, today=TODAY | {"PatientID": ""}) == []


@pytest.mark.parametrize(
    "best_first",
    [
        [{"StudyDate": "20200101"}, RENAMED, {"EchoTime": "15"}],
        [RENAMED, {"ContrastBolusAgent": "Gadovist"}],
        [{"StudyDate": "20200101"}, SAGITTAL, {"BodyPartExamined": ""}],
        [{}, {"StudyDate": "20240101"}, {"StudyDate": "20260102"}],
    ],
)
def test_protocol_counts_before_body_part_orientation_and_date(best_first):
    for order in permutations(best_first):
        assert [order[n] for n in chosen(*order)] == best_first


def test_an_enhanced_header_in_dicom_json_gives_what_a_classic_one_does():
    def sequence(tag, item):
        return {tag: {"vr": "SQ", "Value": [item]}}

    timing = sequence("00189112", {"00180080": {"vr": "DS", "Value": [4000]}})
    echo = sequence("00189114", {"00189082": {"vr": "FD", "Value": [100.0]}})
    plane = sequence("00209116", {"00200037": {"vr": "DS", "Value": [1, 0, 0, 0, 1, 0]}})
    private = {"00291010": {"vr": "OB", "BulkDataURI": "x"}}
    header = sequence("52009229", timing) | sequence("52009230", echo | plane) | private
    enhanced, classic = Profile.of(attributes(header)), Profile.of(TODAY)
    assert (enhanced.times, enhanced.normal) == (classic.times, classic.normal)


@given(st.dictionaries(st.sampled_from(list(TODAY)[3:]), st.none() | st.text("0123456789.\\-e na")))
def test_no_header_stops_the_choice(change):
    assert 1 in chosen(change, {})
