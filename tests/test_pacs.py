"""Push and pull, against a real Orthanc."""

import json
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from dicomweb_client import DICOMwebClient
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from exams import SOURCE_AND_RESULT, T2, documented, edited, exam, one_study, series_uid
from scans import dicom, multipart, parsed, saved
from servers import KEY, Orthanc, service


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, site = tmp_path_factory.mktemp("site"), SimpleNamespace()
    with ExitStack() as stack:
        start = stack.enter_context
        site.pacs, site.sender = start(Orthanc(folder / "pacs")), start(Orthanc(folder / "sender"))
        site.retrieval = start(service("cstd_retrieval", data_dir=folder / "library"))
        site.denoiser = start(
            service(
                "cstd_denoising",
                retrieval_url=site.retrieval.url,
                pacs_url=f"{site.pacs.url}/dicom-web",
                max_frame_pixels=100 * 100,
            )
        )
        yield site


def stow(site, files, path=""):
    return site.denoiser.http.post(f"/dicomweb/studies{path}", content=multipart(files))


def pull(site, study, series=None, **options):
    wanted = {"study": study, "series": series}
    return site.denoiser.http.post("/v1/pacs/denoise", json=wanted, params=options)


def priors_in(report):
    return [e["name"].split("/")[0] for e in report["entries"] if e["status"] == "prior"]


def undecodable(content):
    dataset = parsed(content)
    dataset.file_meta.TransferSyntaxUID = uid.JPEGLSLossless
    dataset.PixelData = encapsulate([b"\xff\xd8" + bytes(200)])
    return saved(dataset)


def test_orthanc_pushes_a_series_and_a_second_push_doubles_nothing(site):
    study, files = exam(SeriesDescription="pushed")
    series_id = site.sender.upload(files)[0]["ParentSeries"]
    for _ in range(2):
        documented("/stow", site.denoiser, ORTHANC=site.sender.url, ORTHANC_SERIES=series_id)
        assert site.pacs.counts(study) == [("pushed", 3), ("pushed CSTD", 3)]
    assert set(map(site.pacs.file, site.pacs.series_of(study)[0][1])) == set(files)


def test_dicomweb_client_pushes_one_instance_at_a_time(site):
    study, files = exam()
    files.append(
        dicom(SOPClassUID=uid.CTImageStorage, StudyInstanceUID=study, SeriesDescription="CT")
    )
    web = DICOMwebClient(
        f"{site.denoiser.url}/dicomweb", headers={"Authorization": f"Bearer {KEY}"}
    )
    for dataset in map(parsed, files):
        [stored] = web.store_instances([dataset], study).ReferencedSOPSequence
        assert stored.ReferencedSOPInstanceUID == dataset.SOPInstanceUID
    assert site.pacs.counts(study) == [("CT", 1), *SOURCE_AND_RESULT]
    results = map(site.pacs.file, site.pacs.series_of(study)[2][1])
    assert stow(site, results).status_code == 200
    assert site.pacs.counts(study) == [("CT", 1), *SOURCE_AND_RESULT]


def test_stow_acknowledges_only_what_is_stored(site):
    study, files = exam()
    truncated = site.denoiser.http.post("/dicomweb/studies", content=multipart(files)[:-30])
    assert (truncated.status_code, stow(site, files, "/1.2.3").status_code) == (400, 409)
    assert site.pacs.counts(study) == []
    answer = stow(site, [files[0], files[1][:-50], b"junk"])
    assert answer.status_code == 202
    assert [len(answer.json()[tag]["Value"]) for tag in ("00081199", "00081198", "0008119A")] == [
        1,
        1,
        1,
    ]
    assert site.pacs.counts(study) == [("T2", 1), ("T2 CSTD", 1)]


def test_a_setting_says_that_the_pacs_has_the_sources(site):
    study, files = exam()
    settings = {"retrieval_url": site.retrieval.url, "pacs_url": f"{site.pacs.url}/dicom-web"}
    with service("cstd_denoising", pacs_has_sources=True, **settings) as other:
        assert other.http.post("/dicomweb/studies", content=multipart(files)).status_code == 200
    assert site.pacs.counts(study) == [("T2 CSTD", 3)]


def test_without_a_destination_push_and_pull_refuse(http):
    assert http.post("/dicomweb/studies", content=multipart([dicom()])).json()["code"] == "no_pacs"
    assert http.post("/v1/pacs/denoise", json={"study": "1.2"}).json()["code"] == "no_pacs"


def test_a_pull_stores_the_result_beside_its_source(site):
    study, files = exam()
    site.pacs.upload([*files, dicom(StudyInstanceUID=study, SeriesDescription="U")])
    documented("$SERIES_UID", site.denoiser, STUDY_UID=study, SERIES_UID=series_uid(files))
    assert site.pacs.counts(study) == [*SOURCE_AND_RESULT, ("U", 1)]
    report = site.denoiser.http.post("/v1/pacs/denoise", json={"study": study}).json()
    assert (
        sorted(e["code"] or e["status"] for e in report["entries"])
        == ["denoised"] * 4 + ["own_output"] * 3
    )
    assert site.pacs.counts(study) == [*SOURCE_AND_RESULT, ("U", 1), ("U CSTD", 1)]


@pytest.mark.parametrize(
    ("wanted", "status"),
    [
        ({"study": "1.2.3"}, 404),
        ({"study": "../../system"}, 400),
        ({"study": "1.2", "url": "x"}, 400),
    ],
)
def test_a_pull_names_a_study_and_nothing_else(site, wanted, status):
    assert site.denoiser.http.post("/v1/pacs/denoise", json=wanted).status_code == status


@pytest.mark.parametrize("part", ["retrieval", "pacs"])
def test_push_and_pull_answer_503_while_a_part_is_down(site, part):
    study, files = exam()
    site.pacs.upload(files)
    getattr(site, part).kill()
    pulled, pushed = (
        site.denoiser.http.post("/v1/pacs/denoise", json={"study": study}),
        stow(site, files),
    )
    getattr(site, part).start()
    assert (pulled.status_code, pushed.status_code) == (503, 503)
    assert site.pacs.counts(study) == [("T2", 3)]


def test_stow_gives_the_reason_of_each_instance_that_has_no_result(site):
    study, files = exam()
    large = dicom(np.ones((101, 100), np.float32), StudyInstanceUID=study, SeriesDescription="L")
    response = stow(site, [*files[:2], undecodable(files[2]), large])
    answer = Dataset.from_json(response.json())
    assert response.status_code == 202
    assert {
        item.ReferencedSOPInstanceUID: item.FailureReason for item in answer.FailedSOPSequence
    } == {
        parsed(files[2]).SOPInstanceUID: 0xC001,
        parsed(large).SOPInstanceUID: 0xA700,
    }
    assert len(answer.ReferencedSOPSequence) == 2
    assert site.pacs.counts(study) == [("L", 1), ("T2", 3), ("T2 CSTD", 2)]
    assert stow(site, [large]).status_code == 202


def test_stow_says_where_the_pacs_has_each_instance(site):
    _, files = exam()
    response = stow(site, files)
    answer = Dataset.from_json(response.json())
    assert KEY not in response.text
    wanted = {"Accept": 'multipart/related; type="application/dicom"; transfer-syntax=*'}
    with httpx.Client(auth=("cstd", KEY), headers=wanted, trust_env=False) as viewer:
        assert all(content in viewer.get(answer.RetrieveURL).content for content in files)
        fetched = viewer.get(answer.ReferencedSOPSequence[1].RetrieveURL).content
    assert [content in fetched for content in files] == [False, True, False]


def test_a_pull_takes_every_series_of_a_study_that_fills_several_pages(site):
    study, image = uid.generate_uid(), dicom(np.ones((16, 16), np.float32), Modality="CT")
    uids = [uid.generate_uid() for _ in range(101)]
    site.pacs.upload(edited(image, StudyInstanceUID=study, SeriesInstanceUID=one) for one in uids)
    assert sorted(entry["name"] for entry in pull(site, study).json()["entries"]) == sorted(uids)


def test_a_pull_finds_the_prior_among_the_patients_exams(site):
    patient = {"PatientID": "FOLLOWED", **T2}
    study, files = exam(StudyDate="20260101", **patient)
    _, prior = exam(seed=10, StudyDate="20240101", **patient)
    later = {"StudyDate": "20250101", **patient}
    unfit = [
        exam(1, **later | {"SeriesDescription": "T1", "RepetitionTime": 500, "EchoTime": 10}),
        exam(1, **later | {"IssuerOfPatientID": "ELSEWHERE"}),
        exam(1, **later | {"PatientID": "followed"}),
    ]
    damaged = undecodable(exam(1, **later)[1][0])
    site.pacs.upload([*files, *prior, damaged, *(one for _, [one] in unfit)])
    pull(site, parsed(prior[0]).StudyInstanceUID).raise_for_status()

    report = json.loads(documented("prior=auto", site.denoiser, STUDY_UID=study))
    assert priors_in(report) == [series_uid(prior)] * 3
    assert [entry["prior"] for entry in report["entries"][:3]] == ["used"] * 3
    assert site.pacs.counts(study) == SOURCE_AND_RESULT


def test_a_pull_goes_without_a_prior_where_there_is_none(site):
    study, files = exam(PatientID="NEW")
    site.pacs.upload(files)
    report = pull(site, study, prior="auto").json()
    assert [(e["status"], e["prior"]) for e in report["entries"]] == [("denoised", "not_found")] * 3


def test_a_named_prior_can_be_in_another_study_but_not_of_another_patient(site):
    (study, files), (_, prior) = exam(PatientID="NAMED"), exam(seed=10, PatientID="NAMED")
    strangers = [exam(1)[1], exam(1, PatientID="NAMED", IssuerOfPatientID="ELSEWHERE")[1]]
    site.pacs.upload(files + prior + strangers[0] + strangers[1])
    refusals = {series_uid(stranger): "prior_other_patient" for stranger in strangers}
    refusals |= {"1.2.3": "not_in_pacs", "a.nii": "invalid_request"}
    for name, code in (refusals | {series_uid(files): "prior_unusable"}).items():
        assert pull(site, study, series_uid(files), prior=name).json()["code"] == code
    assert site.pacs.counts(study) == [("T2", 3)]
    assert priors_in(pull(site, study, prior=series_uid(prior)).json()) == [series_uid(prior)] * 3
    assert site.pacs.counts(study) == SOURCE_AND_RESULT


def test_a_pull_stores_no_result_for_the_guide_or_the_prior(site):
    shared = one_study()
    (study, files), (_, guide) = exam(**shared), exam(SeriesDescription="PD", **shared)
    _, prior = exam(SeriesDescription="Before", **shared)
    site.pacs.upload(files + guide + prior)
    report = pull(site, study, guide=series_uid(guide), prior=series_uid(prior)).json()
    statuses = [entry["status"] for entry in report["entries"]]
    assert statuses == ["denoised"] * 3 + ["guide"] * 3 + ["prior"] * 3
    assert site.pacs.counts(study) == [("Before", 3), ("PD", 3), *SOURCE_AND_RESULT]
