"""The three ways in, against a real Orthanc."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
import redis
from dicomweb_client import DICOMwebClient
from pydicom import uid

from cstd.bridge.rules import Rules
from cstd.pair import free_port
from scans import brain, dicom, identifiers, multipart, noisy_slices, parsed, series
from servers import KEY, ROOT, Orthanc, Server, isolated_program, redis_server, service, wait_for

PUSH, PULL, STORE = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/pacs.md").read_text(), re.S)
RULES = """
[[rule]]
description = "^guided$"
guide = "^pd$"
[[rule]]
description = "^t2"
calling_ae = "storescu|^$"
"""
SOURCE_AND_RESULT = [("T2", 3), ("T2 CSTD", 3)]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, port, site = tmp_path_factory.mktemp("site"), free_port(), SimpleNamespace()
    site.forwarded = tmp_path_factory.mktemp("forwarded")
    with ExitStack() as stack:
        start = stack.enter_context
        site.pacs = start(Orthanc(folder / "pacs"))
        site.door = start(Orthanc(folder / "door", port))
        site.receiver = start(
            Server([isolated_program("storescp"), "-od", site.forwarded, port], port)
        )
        site.redis = start(redis_server())
        site.retrieval = start(service("cstd_retrieval", data_dir=folder / "library"))
        site.denoiser = start(
            service(
                "cstd_denoising",
                retrieval_url=site.retrieval.url,
                redis_url=site.redis.url,
                pacs_url=f"{site.pacs.url}/dicom-web",
            )
        )
        site.denoiser.http.post(
            "/v1/references", content=dicom(brain(), "OTHER")
        ).raise_for_status()
        (folder / "rules.toml").write_text(RULES)
        command = [Path(sys.executable).with_name("cstd"), "bridge", "--forward", "pacs"]
        command += ["--orthanc", site.door.url, "--url", site.denoiser.url]
        command += ["--rules", folder / "rules.toml", "--state", folder / "state"]
        site.bridge = start(Server(command, environment={"CSTD_API_KEY": KEY}, log=None))
        yield site


def exam(count=3, shape=(96, 80), seed=0, **attributes):
    shared = identifiers(SeriesDescription="T2") | attributes
    return shared["StudyInstanceUID"], series(noisy_slices(count, shape, seed), **shared)


def documented(site, commands, **variables):
    given = {"CSTD_URL": site.denoiser.url, "CSTD_API_KEY": KEY, **variables}
    environment = os.environ | {name: str(value) for name, value in given.items()}
    subprocess.run(["sh", "-ec", commands], env=environment, check=True)


def by_c_store(site, files, folder):
    for n, content in enumerate(files):
        (folder / str(n)).write_bytes(content)
    documented(site, STORE, DICOM_HOST="127.0.0.1", DICOM_PORT=site.door.dicom_port, FOLDER=folder)


def stow(site, files, path=""):
    return site.denoiser.http.post(f"/dicomweb/studies{path}", content=multipart(files))


def forwarded(site, study):
    files = [path.read_bytes() for path in site.forwarded.iterdir()]
    return [parsed(content) for content in files if study.encode() in content]


def test_orthanc_pushes_a_series_and_a_second_push_doubles_nothing(site):
    study, files = exam(SeriesDescription="pushed")
    series_id = site.door.upload(files)[0]["ParentSeries"]
    for _ in range(2):
        documented(site, PUSH, ORTHANC=site.door.url, ORTHANC_SERIES=series_id)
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
    documented(site, PULL, STUDY_UID=study, SERIES_UID=parsed(files[0]).SeriesInstanceUID)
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


def test_the_bridge_follows_its_rules_and_forwards(site, tmp_path):
    shared = identifiers()
    del shared["SeriesInstanceUID"]
    study, files = exam(**shared)
    for description in ("localiser", "guided", "PD"):
        files += exam(SeriesDescription=description, **shared)[1]
    by_c_store(site, files, tmp_path)
    descriptions = ["PD", "T2", "T2 CSTD", "guided", "guided CSTD", "localiser"]
    wait_for(lambda: site.door.counts(study) == [(name, 3) for name in descriptions])
    wait_for(lambda: len(forwarded(site, study)) == 6)
    assert {
        (d.SeriesDescription, "guide" in d.DerivationDescription) for d in forwarded(site, study)
    } == {
        ("T2 CSTD", False),
        ("guided CSTD", True),
    }


def test_a_failing_series_holds_up_no_other_and_is_tried_again(site):
    site.receiver.kill()
    (stuck, first), (later, second) = exam(), exam()
    site.door.upload(first)
    wait_for(lambda: site.door.counts(stuck) == SOURCE_AND_RESULT)
    site.door.upload(second)
    wait_for(lambda: site.door.counts(later) == SOURCE_AND_RESULT)
    site.receiver.start()
    wait_for(lambda: len(forwarded(site, stuck)) == len(forwarded(site, later)) == 3)


@pytest.mark.parametrize("part", ["bridge", "denoiser", "retrieval", "redis", "door"])
def test_each_image_arrives_once_when_a_part_is_killed_midway(site, part):
    study, files = exam(200, (48, 48), seed=1000 * len(part))
    cache = redis.from_url(site.redis.url)
    cache.flushall()
    site.door.upload(files)
    if part in ("bridge", "door"):
        wait_for(lambda: len(site.door.counts(study)) == 2)
    else:
        wait_for(cache.dbsize)
    site.__dict__[part].kill()
    if part != "door":
        assert dict(site.door.counts(study)).get("T2 CSTD", 0) < 200
    site.__dict__[part].start()

    wait_for(lambda: site.door.counts(study) == [("T2", 200), ("T2 CSTD", 200)])
    results = [parsed(site.door.file(id_)) for id_ in site.door.series_of(study)[1][1]]
    assert sorted(result.InstanceNumber for result in results) == list(range(1, 201))
    assert all("library references" in result.DerivationDescription for result in results)
    wait_for(lambda: all((site.forwarded / f"MR.{r.SOPInstanceUID}").exists() for r in results))


def test_an_empty_pattern_in_a_rule_counts_as_left_out(tmp_path):
    (tmp_path / "rules.toml").write_text('[[rule]]\ndescription = ""\nguide = ""')
    assert Rules.load(tmp_path / "rules.toml") == Rules.load(None)


def test_a_pattern_that_is_not_text_is_refused():
    with pytest.raises(ValueError, match="description"):
        Rules(rule=[{"description": False}])
