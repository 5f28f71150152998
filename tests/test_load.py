"""Overload, callers that leave or dawdle, the log, shutdown and replicas."""

import asyncio
import gzip
import json
import os
import re
import select
import signal
import socket
import sqlite3
import subprocess
import sys
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from contextvars import copy_context
from http.client import HTTPResponse, IncompleteRead
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest
import torch
from prometheus_client.parser import text_string_to_metric_families

from cstd.client import Client
from cstd.pair import free_port
from cstd_denoising.api.app import create_app
from cstd_denoising.formats.dicom import derived
from cstd_denoising.metrics import Timing
from cstd_denoising.references.finder import Finder
from cstd_denoising.settings import Settings
from cstd_shared.calls import CALL, Abandoned, Call
from cstd_shared.errors import Unavailable
from cstd_shared.logs import digest
from cstd_shared.service import new_app
from scans import (
    brain,
    dicom,
    multipart,
    noisy,
    noisy_slices,
    npy,
    parsed,
    series,
    unzipped,
    zipped,
)
from servers import KEY, ROOT, Orthanc, Server, program, redis_server, service, wait_for

AUTHORIZED = {"Authorization": f"Bearer {KEY}"}
PULL, NO_STUDY = "/v1/pacs/denoise", b'{"study": "1.2.3"}'
LONG = 60


def metric(http, name, **labels):
    families = text_string_to_metric_families(http.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


def begun(port, path, body, length=None):
    """A request whose answer nobody reads. With a greater `length`, its body never ends."""
    connection = socket.create_connection(("127.0.0.1", port), timeout=120)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {KEY}\r\n"
    head += "Content-Type: application/json\r\n" if path == PULL else ""
    connection.sendall(f"{head}Content-Length: {length or len(body)}\r\n\r\n".encode() + body)
    return connection


def answer_to(connection):
    answer = HTTPResponse(connection)
    answer.begin()
    return answer


def logged(server):
    return [json.loads(line) for line in Path(server.log.name).read_text().splitlines()]


def line_of(server, **fields):
    return wait_for(lambda: [one for one in logged(server) if fields.items() <= one.items()], 60)


def idle(server):
    gauges = ("cstd_uploads", "cstd_queue_depth", "cstd_jobs_running")
    wait_for(lambda: not any(metric(server.http, gauge) for gauge in gauges), 60)


@pytest.fixture(scope="module")
def pacs(tmp_path_factory):
    with Orthanc(tmp_path_factory.mktemp("pacs")) as orthanc:
        yield orthanc


@pytest.fixture(scope="module")
def small(retrieval, pacs, tmp_path_factory):
    settings = {
        "retrieval_url": retrieval.url,
        "pacs_url": f"http://127.0.0.1:{pacs.port}/dicom-web",
        "pacs_authorization": f"Basic {b64encode(f'cstd:{KEY}'.encode()).decode()}",
        "max_bytes": 20 << 20,
        "stall_seconds": 4,
    }
    with (
        (tmp_path_factory.mktemp("small") / "log").open("ab") as log,
        service("cstd_denoising", log, jobs=2, queue=2, **settings) as server,
    ):
        yield server


@pytest.fixture(scope="module")
def long_series():
    return series([noisy(brain(60 + n, (256, 256)), 0.01, n) for n in range(LONG)])


@contextmanager
def turns_taken(server, pacs):
    """By two pulls from a PACS that is held still."""
    pacs.process.send_signal(signal.SIGSTOP)
    try:
        with begun(server.port, PULL, NO_STUDY), begun(server.port, PULL, NO_STUDY):
            wait_for(lambda: metric(server.http, "cstd_jobs_running") == 2)
            yield
    finally:
        pacs.process.send_signal(signal.SIGCONT)
    idle(server)


def test_one_slice_passes_series_that_work_and_series_that_wait(small, pacs):
    gzipped_series = gzip.compress(npy(np.zeros((LONG, 256, 256), np.uint16)))
    with turns_taken(small, pacs):
        with begun(small.port, "/v1/denoise", zipped({"long.npy.gz": gzipped_series})):
            wait_for(lambda: metric(small.http, "cstd_queue_depth") == 1)
            for body in (dicom(), zipped([dicom()])):
                assert small.http.post("/v1/denoise", content=body).is_success
            assert metric(small.http, "cstd_queue_depth") == 1
        wait_for(lambda: metric(small.http, "cstd_queue_depth") == 0, 30)
        assert metric(small.http, "cstd_jobs_running") == 2


def test_one_slice_is_embedded_before_most_of_a_series_that_came_first():
    def embedder(images):
        if not order:  # The slice comes while the worker is busy with the series' first images.
            worker.submit(order.append, "slice")
        order.extend(images)
        return np.zeros((len(images), 1))

    order = []
    with ThreadPoolExecutor(1) as worker:
        assert len(Finder(lambda: embedder, None, None, 1, worker).embed(["series"] * 32)) == 32
    assert order.index("slice") <= 8


def test_a_full_queue_answers_503_before_the_body_and_the_client_waits(small, pacs):
    with ThreadPoolExecutor(1) as pool, closing(Client(small.url, KEY)) as patient:
        with (
            turns_taken(small, pacs),
            begun(small.port, PULL, NO_STUDY),
            begun(small.port, PULL, NO_STUDY),
        ):
            wait_for(lambda: metric(small.http, "cstd_queue_depth") == 2)
            with begun(small.port, "/v1/denoise", b"", 1000) as connection:
                refused = answer_to(connection)
            assert (refused.status, refused.headers["Retry-After"]) == (503, "5")
            assert small.http.get("/readyz").is_success
            with pytest.raises(Unavailable) as raised:
                Client(small.url, KEY, patience=0).denoise(dicom())
            assert raised.value.code == "busy"
            waiting = pool.submit(patient.denoise, dicom())
            wait_for(lambda: len(line_of(small, message="POST /v1/denoise 503")) > 2)
        assert waiting.result().sigma > 0


def test_uploads_that_trickle_block_nobody_and_end_when_they_stall(small):
    with ExitStack() as held:
        slow = [held.enter_context(begun(small.port, "/v1/denoise", b"x", 99)) for _ in range(10)]
        wait_for(lambda: metric(small.http, "cstd_uploads") == 10)
        assert small.http.post("/v1/denoise", content=dicom()).is_success
        assert {json.load(answer_to(one))["code"] for one in slow} == {"truncated"}


def test_unfinished_uploads_cannot_fill_the_disk(small):
    part = bytes(19 << 20)
    with ExitStack() as held:
        five = [
            held.enter_context(begun(small.port, "/v1/denoise", part, 20 << 20)) for _ in "12345"
        ]
        [refused, *_], _, _ = select.select(five, [], [], 60)
        assert json.load(answer_to(refused))["code"] == "busy"
    idle(small)


@pytest.mark.parametrize("path", ["/v1/denoise", "/v1/review"])
def test_an_answer_that_is_not_read_holds_no_turn_and_is_dropped(small, path):
    body = npy(np.tile(noisy(brain(88, (256, 256))), (LONG, 1, 1)))
    with begun(small.port, f"{path}?strength=0&reference=none", body) as connection:
        answer = answer_to(connection)
        line_of(small, request=answer.headers["X-Request-Id"], message=f"POST {path} 200")
        assert metric(small.http, "cstd_jobs_running") == 0
        [line] = line_of(small, request=answer.headers["X-Request-Id"], message="series")
        assert line["outcomes"] == {"denoised": 1}
        with pytest.raises((IncompleteRead, ConnectionResetError)):
            answer.read()


@pytest.mark.parametrize("path", ["/v1/denoise", "/dicomweb/studies", PULL, "/v1/references"])
def test_work_stops_when_its_caller_has_left(small, pacs, client, long_series, path):
    body, before = multipart(long_series), len(logged(small))
    if path == PULL:
        pacs.upload(long_series)
        body = json.dumps({"study": parsed(long_series[0]).StudyInstanceUID}).encode()
    with begun(small.port, path, body):
        wait_for(lambda: metric(small.http, "cstd_jobs_running"))
    line_of(small, message=f"POST {path} 499")
    idle(small)
    lines = logged(small)[before:]
    assert sum(line.get("outcomes", {}).get("denoised", 0) for line in lines) < LONG
    assert client.references().total < LONG


def test_a_review_stops_between_two_slices(small, long_series):
    with (
        begun(small.port, "/v1/review", zipped(long_series)) as caller,
        answer_to(caller) as answer,
    ):
        next(line for line in answer if json.loads(line)["kind"] == "slice")
    [line] = line_of(small, request=answer.headers["X-Request-Id"], message="series")
    assert line["failure"]["code"] in ("caller_left", "interrupted")


def test_no_further_step_is_made_for_a_caller_that_has_left():
    def steps():
        CALL.set(call := Call(None))
        for step in Timing().each("network", items):
            call.abandoned = step == 1

    items = iter(range(4))
    with pytest.raises(Abandoned):
        copy_context().run(steps)
    assert list(items) == [2, 3]


@pytest.mark.parametrize("path", ["/v1/denoise", "/v1/review"])
def test_a_full_disk_is_our_fault(small, path):
    process = psutil.Process(small.process.pid)
    unlimited = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (1 << 20, unlimited[1]))
    try:
        answer = small.http.post(path, content=bytes(10 << 20))
    finally:
        process.rlimit(psutil.RLIMIT_FSIZE, unlimited)
    assert (answer.status_code, answer.json()["code"]) == (503, "no_space")
    idle(small)


def fill_database():
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript("PRAGMA max_page_count = 1; CREATE TABLE t (c)")


@pytest.mark.parametrize(
    ("work", "status", "code"),
    [
        (lambda: np.empty(1 << 60, np.uint8), 503, "out_of_memory"),
        (lambda: torch.empty(1 << 60, dtype=torch.uint8), 503, "out_of_memory"),
        (lambda: Path("/dev/full").write_bytes(b"x"), 503, "no_space"),
        (fill_database, 503, "no_space"),
        (lambda: Path("/dev/null/x").read_bytes(), 500, "internal_error"),
    ],
)
def test_what_the_machine_lacks_is_told_from_a_bug(work, status, code):
    app = new_app("test", None, lambda _: 0)
    app.get("/")(work)
    transport = httpx.ASGITransport(app)
    answer = asyncio.run(httpx.AsyncClient(transport=transport).get("http://localhost/"))
    assert (answer.status_code, answer.json()["code"]) == (status, code)
    assert answer.headers["X-Request-Id"]


@pytest.mark.parametrize("path", ["/v1/denoise", "/dicomweb/studies"])
def test_no_file_of_a_series_is_blamed_for_our_lack_of_memory(monkeypatch, pacs, path):
    monkeypatch.setattr(derived, "write", lambda *_: np.empty(1 << 60, np.uint8))
    app = create_app(Settings(pacs_url=f"{pacs.url}/dicom-web"))
    http = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")
    answer = asyncio.run(http.post(f"{path}?reference=none", content=multipart([dicom()])))
    assert (answer.status_code, answer.json()["code"]) == (503, "out_of_memory")


@pytest.mark.parametrize("path", ["/v1/denoise", "/v1/review", "/dicomweb/studies", PULL])
def test_each_series_has_one_line_that_its_uid_finds(small, pacs, path):
    files = series(noisy_slices(2))
    source, sent = parsed(files[0]), {"content": multipart(files)}
    if path == PULL:
        pacs.upload(files)
        sent = {"json": {"study": source.StudyInstanceUID}}
    answer = small.http.post(f"{path}?strength=0.5", **sent).raise_for_status()
    [command] = re.findall(r"printf .* cut -c1-16", (ROOT / "docs/deployment.md").read_text())
    environment = os.environ | {"SERIES_UID": source.SeriesInstanceUID}
    printed = subprocess.check_output(command, shell=True, env=environment, text=True).strip()
    [line] = line_of(small, series=printed)
    assert line["request"] == answer.headers["X-Request-Id"]
    assert line["model"] == small.http.get("/readyz").json()["model"]
    assert (line["outcomes"], line["options"]["strength"]) == ({"denoised": 2}, 0.5)
    assert min(line["sigma"], line["seconds"]) > 0
    assert source.SeriesInstanceUID not in Path(small.log.name).read_text()


def test_a_failure_names_the_peer_and_how_it_failed(small, pacs):
    pacs.kill()
    try:
        answer = small.http.post(PULL, json={"study": "1.2.3", "series": "1.2.3.4"})
    finally:
        pacs.start()
    [line] = line_of(small, request=answer.headers["X-Request-Id"], message=f"POST {PULL} 503")
    [of_series] = line_of(small, series=digest("1.2.3.4"))
    assert of_series["failure"] == line["failure"]
    assert line["failure"]["code"] == "pacs_unavailable"
    assert re.search("PACS.*Connection refused", line["failure"]["detail"])


def test_metrics_count_stages_and_series(http):
    http.post("/v1/references", content=dicom(brain(), "OTHER")).raise_for_status()
    counters = [("cstd_series_total", {"retrieval": "used"})] + [
        ("cstd_stage_seconds_count", {"stage": stage})
        for stage in ("decode", "noise", "embed", "retrieve", "network", "encode")
    ]
    before = [metric(http, name, **labels) for name, labels in counters]
    http.post("/v1/denoise", content=dicom()).raise_for_status()
    assert [metric(http, name, **labels) - 1 for name, labels in counters] == before


def test_sigterm_finishes_the_work_in_flight_and_waits_for_no_slow_caller(tmp_path):
    port, body = free_port(), zipped(series(noisy_slices(24, (256, 256))))
    large = npy(np.zeros((LONG, 256, 256), np.float32))
    command = [Path(sys.executable).with_name("cstd"), "serve", "--port", port]
    with (
        Server(command, port, {"CSTD_DATA_DIR": tmp_path, "CSTD_STALL_SECONDS": 999}) as serve,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120) as http,
        ThreadPoolExecutor(1) as pool,
    ):
        wait_for(lambda: http.get("/readyz"))
        with (
            begun(port, "/v1/denoise", b"x", 99),
            begun(port, PULL, b"{", 99),
            begun(port, "/v1/denoise?strength=0&reference=none", large) as unread,
        ):
            assert answer_to(unread).status == 200
            working = pool.submit(http.post, "/v1/denoise?require_retrieval=true", content=body)
            wait_for(lambda: metric(http, "cstd_jobs_running"))
            serve.process.send_signal(signal.SIGTERM)
            assert len(unzipped(working.result().content)) == 25
            assert serve.process.wait(60) == 0


def nginx(folder, replicas):
    """With the configuration that is shipped, on other ports."""
    port, site = free_port(), (ROOT / "deploy/nginx.conf").read_text()
    for shipped, own in ((8000, port), (8010, replicas[0].port), (8011, replicas[1].port)):
        site = site.replace(f"127.0.0.1:{shipped}", f"127.0.0.1:{own}")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    spools = "".join(f"{kind}_temp_path .;" for kind in kinds)
    main = "daemon off; master_process off; user root root; pid pid; events {}"
    (folder / "nginx.conf").write_text(f"{main} http {{ {spools}\n{site} }}")
    return Server([program("nginx"), "-e", "stderr", "-p", folder, "-c", "nginx.conf"], port)


def test_two_replicas_share_the_cache_and_one_can_be_killed_under_load(
    retrieval, client, http, tmp_path
):
    [id_] = http.post("/v1/references", content=dicom(brain(70), "OTHER")).json()["ids"]
    files = [dicom(image) for image in noisy_slices(36, (48, 48))]
    with ExitStack() as stack:
        shared = {
            "retrieval_url": retrieval.url,
            "redis_url": stack.enter_context(redis_server()).url,
        }
        first, second = replicas = [
            stack.enter_context(service("cstd_denoising", **shared)) for _ in "12"
        ]
        same = [replica.http.post("/v1/denoise", content=files[0]) for replica in replicas]
        assert same[0].content == same[1].content
        assert metric(second.http, "cstd_cache_lookups_total", result="hit") == 1

        url = f"http://127.0.0.1:{stack.enter_context(nginx(tmp_path, replicas)).port}"
        front = stack.enter_context(httpx.Client(base_url=url, headers=AUTHORIZED, timeout=120))
        pool = stack.enter_context(ThreadPoolExecutor(6))
        answers = [pool.submit(front.post, "/v1/denoise", content=file) for file in files]
        wait_for(lambda: metric(first.http, "cstd_series_total") > 3)
        first.kill()
        assert not answers[-1].done()
        assert [a.result().headers.get("X-CSTD-Reference") for a in answers] == [id_] * len(files)
