"""Overload, shutdown and replicas."""

import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from cstd.client import Client
from cstd.pair import free_port
from cstd_shared.errors import Unavailable
from scans import brain, dicom, noisy_slices, series, unzipped, zipped
from servers import KEY, ROOT, Server, program, redis_server, service, wait_for

AUTHORIZED = {"Authorization": f"Bearer {KEY}"}


def metric(http, name, **labels):
    families = text_string_to_metric_families(http.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


def begun(port, path, body, length=None):
    """A request whose answer nobody reads. With a greater `length`, its body never ends."""
    connection = socket.create_connection(("127.0.0.1", port))
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {KEY}\r\n"
    connection.sendall(f"{head}Content-Length: {length or len(body)}\r\n\r\n".encode() + body)
    return connection


@pytest.fixture(scope="module")
def small(retrieval):
    with service("cstd_denoising", retrieval_url=retrieval.url, jobs=1, queue=2) as server:
        yield server


def test_a_full_queue_answers_503_before_the_body_and_the_client_waits(small):
    with ThreadPoolExecutor(1) as pool, closing(Client(small.url, KEY)) as patient:
        with ExitStack() as held:
            for _ in range(3):
                held.enter_context(begun(small.port, "/v1/denoise", b"start", 1000))
            wait_for(lambda: metric(small.http, "cstd_queue_depth") == 3)
            with begun(small.port, "/v1/denoise", b"", 1000) as refused:
                head = refused.recv(4096).lower()
            assert b" 503 " in head
            assert b"retry-after: 5" in head
            assert small.http.get("/readyz").is_success
            with pytest.raises(Unavailable) as raised:
                Client(small.url, KEY, patience=0).denoise(dicom())
            assert raised.value.code == "busy"
            waiting = pool.submit(patient.denoise, dicom())
            wait_for(lambda: metric(small.http, "cstd_request_seconds_count", status="503") > 2)
        assert waiting.result().sigma > 0
    wait_for(lambda: metric(small.http, "cstd_queue_depth") == 0)


def test_a_review_that_nobody_reads_any_more_gives_up_its_turn(small):
    body = zipped(series(noisy_slices(60, (256, 256))))
    with begun(small.port, "/v1/review", body) as connection:
        assert b" 200 " in connection.recv(100)
        assert metric(small.http, "cstd_jobs_running") == 1
    wait_for(lambda: metric(small.http, "cstd_jobs_running") == 0, 30)


def test_metrics_count_stages_and_series_without_a_reference(http):
    counters = [("cstd_series_total", {"retrieval": "empty"})] + [
        ("cstd_stage_seconds_count", {"stage": stage})
        for stage in ("decode", "noise", "embed", "retrieve", "network", "encode")
    ]
    before = [metric(http, name, **labels) for name, labels in counters]
    http.post("/v1/denoise", content=dicom()).raise_for_status()
    assert [metric(http, name, **labels) - 1 for name, labels in counters] == before


def test_sigterm_finishes_the_request_in_flight(tmp_path):
    port, body = free_port(), zipped(series(noisy_slices(24, (256, 256))))
    command = [Path(sys.executable).with_name("cstd"), "serve", "--port", port]
    with (
        Server(command, port, {"CSTD_DATA_DIR": tmp_path}) as serve,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120) as http,
        ThreadPoolExecutor(1) as pool,
    ):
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
    files = [dicom(image) for image in noisy_slices(60)]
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
