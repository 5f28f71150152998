import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from pydicom.uid import CTImageStorage

from cstd.pair import free_port
from cstd_denoising.pretrained import RESNET50
from scans import brain, dicom, noisy, noisy_slices, npy, series, zipped
from servers import KEY, service, stand_in


@pytest.fixture(scope="module")
def keyless(retrieval):
    limits = {"max_bytes": 200_000, "max_frames": 3}
    with service("cstd_denoising", api_key="", retrieval_url=retrieval.url, **limits) as server:
        yield server.http


@pytest.mark.parametrize("package", ["cstd_denoising", "cstd_retrieval"])
def test_no_start_beyond_loopback_without_a_key(package, tmp_path):
    settings = {"CSTD_HOST": "0.0.0.0", "CSTD_API_KEY": "", "CSTD_DATA_DIR": str(tmp_path)}
    run = subprocess.run(
        [sys.executable, "-m", package], env=os.environ | settings, capture_output=True, timeout=100
    )
    assert run.returncode == 1
    assert b"needs a key in CSTD_API_KEY" in run.stderr


def test_no_start_on_the_cpu_when_a_gpu_is_asked_for():
    settings = {"CSTD_DEVICE": "cuda", "CUDA_VISIBLE_DEVICES": "", "CSTD_PORT": str(free_port())}
    command = [sys.executable, "-m", "cstd_denoising"]
    run = subprocess.run(command, env=os.environ | settings, capture_output=True, timeout=100)
    assert run.returncode == 1
    assert re.fullmatch(rb"cstd: CSTD_DEVICE is cuda, but .*(driver|CPU alone).*\n", run.stderr)


def test_a_service_without_resnet50_denoises_and_says_what_is_missing(retrieval, http, tmp_path):
    with stand_in(lambda _: (404, {}, b"")) as hub, (tmp_path / "log").open("ab") as log:
        bare = service("cstd_denoising", log, retrieval_url=retrieval.url, device="cpu")
        unset = {name: v for name, v in bare.environment.items() if not name.startswith("HF_")}
        offline = {"HF_HOME": str(tmp_path), "HF_ENDPOINT": hub.url, "CSTD_RESNET_DIR": ""}
        bare.environment = unset | offline | {"no_proxy": "*"}
        with bare:
            assert bare.http.get("/readyz").json()["device"] == "cpu"
            strict, image = "/v1/denoise?require_retrieval=true", dicom()
            assert bare.http.post(strict, content=image).headers["X-CSTD-Retrieval"] == "empty"
            assert hub.requests == []

            other = dicom(brain(), "OTHER")
            http.post("/v1/references", content=other).raise_for_status()
            without = bare.http.post("/v1/denoise", content=image).raise_for_status()
            refusals = [bare.http.post(path, content=other) for path in (strict, "/v1/references")]
    assert without.headers["X-CSTD-Retrieval"] == "unavailable"
    for problem in (refusal.json() for refusal in refusals):
        assert (problem["status"], problem["code"]) == (503, "no_pretrained")
        assert "CSTD_RESNET_DIR" in problem["detail"]
    assert any(RESNET50.revision in request.target for request in hub.requests)
    assert re.search("Computing on cpu.*CSTD_RESNET_DIR", (tmp_path / "log").read_text(), re.S)


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer wrong"}, {"Authorization": KEY}])
def test_both_services_want_the_key_except_for_probes(denoiser, retrieval, headers):
    for url in (denoiser.url, retrieval.url):
        for path in ("/v1/references", "/metrics"):
            assert httpx.get(url + path, headers=headers).json()["code"] == "unauthorized"
        assert httpx.get(f"{url}/healthz").is_success
        assert httpx.get(f"{url}/readyz").is_success


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://page.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
        {"Host": "127.0.0.1.rebound.example"},
    ],
)
def test_a_page_on_another_origin_can_neither_read_nor_change(keyless, headers):
    for method in ("GET", "POST", "DELETE", "OPTIONS"):
        answer = keyless.request(method, "/v1/references", headers=headers)
        assert answer.status_code == 403
        assert "access-control-allow-origin" not in answer.headers


def test_our_own_page_may_call(keyless):
    own = {"Origin": str(keyless.base_url).rstrip("/"), "Sec-Fetch-Site": "same-origin"}
    assert keyless.post("/v1/denoise", content=dicom(), headers=own).is_success


def test_limits_give_413(keyless):
    bodies = [bytes(300_000), iter([bytes(150_000)] * 2), zipped(series(noisy_slices(4)))]
    codes = [keyless.post("/v1/denoise", content=body).json() for body in bodies]
    assert [(c["status"], c["code"]) for c in codes] == [
        *[(413, "too_many_bytes")] * 2,
        (413, "too_many_frames"),
    ]


def test_no_identifier_reaches_a_log_a_metric_or_the_library(http, retrieval, logs):
    named = {"PatientName": "SECRETNAME^" + "x" * 80, "SpecificCharacterSet": "SECRETSET"}
    with pytest.warns(UserWarning, match="SECRETSET"):
        source = dicom(brain(), "SECRETID", **named)
    assert http.post("/v1/references", content=zipped({"SECRETPATH/1": source})).json()["new"] == 1
    http.post("/v1/references?subject=SECRETSUBJECT", content=dicom(brain(70)))
    for body in (source, source[:-50], source[:700]):
        http.post("/v1/denoise", content=body)
    exams = {name: npy(noisy(brain())) for name in ("SECRETFILE", "SECRETGUIDE", "SECRETPRIOR")}
    for path in ("/v1/denoise", "/v1/review"):
        query = "guide=SECRETGUIDE&prior=SECRETPRIOR&subject=SECRETSUBJECT"
        assert http.post(f"{path}?{query}", content=zipped(exams)).is_success
    http.post("/v1/denoise?SECRETOPTION=1", content=source, headers={"X-Request-Id": "SECRETID"})
    http.get("/v1/references/SECRETURL")
    http.delete("/v1/references?subject=SECRETSUBJECT")
    log = Path(logs.name).read_bytes()
    assert b"POST /v1/denoise 400" in log
    assert b'"guide": "named", "prior": "named"' in log
    seen = [log, http.get("/metrics").content, retrieval.http.get("/metrics").content]
    seen += [
        http.get("/v1/references").content,
        *(f.read_bytes() for f in retrieval.folder.iterdir()),
    ]
    assert not [text for text in seen if b"SECRET" in text]


def test_a_route_lists_the_codes_that_it_answers_with_and_not_the_other_s(http):
    def listed(path):
        answers = http.get("/openapi.json").json()["paths"][path]["post"]["responses"]
        return {
            (int(status), code)
            for status, answer in answers.items()
            for content in answer.get("content", {}).values()
            for code in content.get("examples", {})
        }

    requests = [
        ("", b""),
        ("", b"no image"),
        ("", zipped({})),
        ("", zipped([dicom()])[:-30]),
        ("", dicom(Modality="CT", SOPClassUID=CTImageStorage)),
        ("?guide=missing", zipped([dicom()])),
        ("?reference=0123456789abcdef", dicom()),
        ("?strength=2", dicom()),
    ]
    seen = {}
    for path in ("/v1/denoise", "/v1/review"):
        answers = [http.post(path + query, content=body) for query, body in requests]
        seen[path] = {(a.status_code, a.json()["code"]) for a in answers if a.is_error}
        assert seen[path] <= listed(path)
    assert len(seen["/v1/denoise"]) == 7
    assert not (seen["/v1/denoise"] - seen["/v1/review"]) & listed("/v1/review")


def test_no_request_that_the_specification_suggests_gives_a_500(http, denoiser, tmp_path):
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{denoiser.url}/openapi.json",
    ]
    command += ["--checks", "not_a_server_error,status_code_conformance", "--seed", "1"]
    command += ["--header", f"Authorization: Bearer {KEY}", "--max-examples", "15"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
