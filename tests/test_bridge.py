"""The bridge, between a real Orthanc, the service and a C-STORE receiver."""

import json
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
import redis
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from cstd.bridge import orthanc
from cstd.bridge.loop import Bridge
from cstd.bridge.queue import Queue
from cstd.bridge.rules import Rule, Rules
from cstd.bridge.state import claimed, opened
from cstd.cli import app
from cstd.client import Client
from cstd.pair import free_port
from cstd.simulation.files import as_enhanced
from cstd_shared.errors import Conflict, InvalidInput
from exams import SOURCE_AND_RESULT, T2, documented, edited, exam, one_study, series_uid
from scans import brain, dicom, noisy_slices, parsed
from servers import KEY, ROOT, Orthanc, Server, isolated_program, redis_server, service, wait_for

RULES = """
[[rule]]
description = "^guided$"
guide = "^pd$"
[[rule]]
description = "^follow-up$"
prior = "auto"
[[rule]]
description = "^t2"
calling_ae = "storescu|^$"
"""
FORMAT_1 = """
CREATE TABLE cursor (one INTEGER PRIMARY KEY, last INTEGER NOT NULL);
CREATE TABLE pending (series TEXT PRIMARY KEY, failures INTEGER, due REAL);
"""


class CountingClient(Client):
    def __init__(self, url):
        super().__init__(url, KEY)
        self.asked = []

    def denoise_series(self, members, options):
        self.asked.append(options)
        return super().denoise_series(members, options)


class Hasty(orthanc.Orthanc):
    """Takes all series for stable but the `arriving` ones, which saves Orthanc's wait."""

    def __init__(self, url, arriving=()):
        super().__init__(url)
        self.arriving = arriving

    def series(self, id_):
        return (found := super().series(id_)) and self.settled(found)

    def of_study(self, series):
        return [*map(self.settled, super().of_study(series))]

    def of_patient(self, series):
        return [*map(self.settled, super().of_patient(series))]

    def settled(self, series):
        return series._replace(stable=series.uid not in self.arriving)


class Door:
    """An empty Orthanc and a receiver, with a bridge that moves only when it is told to."""

    def __init__(self, stack, folder, denoiser):
        port, self.folder, self.denoiser, self.stack = free_port(), folder, denoiser, stack
        self.state, self.received = folder / "state", folder / "received"
        self.received.mkdir()
        (folder / "rules.toml").write_text(RULES)
        receiving = [isolated_program("storescp"), "--unique-filenames", "-od", self.received, port]
        self.receiver = stack.enter_context(Server(receiving, port, {"TCP_NODELAY": 1}))
        self.orthanc = stack.enter_context(Orthanc(folder / "orthanc", port))
        self.client = stack.enter_context(closing(CountingClient(denoiser.url)))

    def settle(self, link=None, until=lambda job: job.standing != "waiting"):
        """Runs a new bridge until no series is waiting, and gives those that are left."""
        with opened(self.state) as db:
            rules, queue = Rules.load(self.folder / "rules.toml"), Queue(db)
            bridge = Bridge(link or Hasty(self.orthanc.url), self.client, db, rules, "pacs")
            wait_for(lambda: not bridge.step() and all(map(until, queue.jobs())))
            return queue.jobs()

    def send(self, files):
        self.orthanc.upload(files)
        return self.settle()

    def process(self, *more, password=KEY):
        command = [Path(sys.executable).with_name("cstd"), "bridge", "--forward", "pacs"]
        command += [
            "--orthanc",
            f"http://127.0.0.1:{self.orthanc.port}",
            "--url",
            self.denoiser.url,
        ]
        command += ["--rules", self.folder / "rules.toml", "--state", self.state, *more]
        environment = {"CSTD_API_KEY": KEY, "CSTD_ORTHANC_PASSWORD": password}
        log = self.stack.enter_context((self.folder / "log").open("ab"))
        return Server(command, environment=environment, log=log)

    def command(self, *words):
        arguments = ["bridge", *words, "--state", str(self.state)]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    def results(self, study):
        ours = (ids for name, ids in self.orthanc.series_of(study) if "CSTD" in name)
        return [parsed(self.orthanc.file(id_)) for ids in ours for id_ in ids]

    def forwarded(self):
        """The SOPInstanceUID of each C-STORE."""
        return uids(parsed(path.read_bytes()) for path in self.received.iterdir())

    def swap_database(self, change):
        self.orthanc.kill()
        change(self.folder / "orthanc")
        self.orthanc.start()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = SimpleNamespace()
    with ExitStack() as stack:
        start = stack.enter_context
        site.redis = start(redis_server())
        site.retrieval = start(service("cstd_retrieval", data_dir=tmp_path_factory.mktemp("lib")))
        linked = {"retrieval_url": site.retrieval.url, "redis_url": site.redis.url}
        site.denoiser = start(service("cstd_denoising", max_frames=200, **linked))
        other = dicom(brain(), "OTHER")
        site.denoiser.http.post("/v1/references", content=other).raise_for_status()
        yield site


@pytest.fixture
def door(site, tmp_path):
    with ExitStack() as stack:
        yield Door(stack, tmp_path, site.denoiser)


def uids(datasets):
    return sorted(dataset.SOPInstanceUID for dataset in datasets)


def test_the_bridge_follows_its_rules_and_forwards(door):
    shared, folder = one_study(), door.folder / "export"
    study = shared["StudyInstanceUID"]
    folder.mkdir()
    for description in ("T2", "localiser", "guided", "PD"):
        for n, content in enumerate(exam(SeriesDescription=description, **shared)[1]):
            (folder / f"{description}{n}").write_bytes(content)
    address = {"DICOM_HOST": "127.0.0.1", "DICOM_PORT": door.orthanc.dicom_port}
    documented("storescu", door.denoiser, FOLDER=folder, **address)
    assert door.settle(orthanc.Orthanc(door.orthanc.url)) == []
    descriptions = ["PD", "T2", "T2 CSTD", "guided", "guided CSTD", "localiser"]
    assert door.orthanc.counts(study) == [(name, 3) for name in descriptions]
    assert door.forwarded() == uids(door.results(study))
    guided = {
        d.SeriesDescription for d in door.results(study) if "guide" in d.DerivationDescription
    }
    assert guided == {"guided CSTD"}


def test_a_series_waits_for_its_own_images_and_for_those_that_may_help(door):
    shared = one_study()
    guided = exam(1, SeriesDescription="guided", **shared)[1]
    other = exam(1, SeriesDescription="localiser", **shared)[1]
    door.orthanc.upload(guided + other + exam(1, SeriesDescription="follow-up")[1])
    jobs = door.settle(Hasty(door.orthanc.url, [series_uid(other)]), until=lambda job: job.reason)
    assert [job.reason.split()[1] for job in jobs] == ["study,", "images", "exam"]
    assert door.client.asked == []


def test_late_images_join_their_series_though_a_guide_has_come_since(door):
    shared = one_study()
    study, files = exam(6, SeriesDescription="guided", **shared)
    door.send(files[:3])
    first = door.results(study)
    door.send(exam(6, SeriesDescription="PD", **shared)[1] + files[3:])
    assert door.orthanc.counts(study) == [("PD", 6), ("guided", 6), ("guided CSTD", 6)]
    assert all(result in door.results(study) for result in first)

    door.send(files)
    assert len(door.client.asked) == 2
    assert door.forwarded() == uids(door.results(study))


def test_a_correction_replaces_the_results_that_it_concerns(door):
    study, files = exam()
    door.send(files)
    first = set(door.forwarded())
    files[1] = edited(files[1], PixelData=parsed(files[0]).PixelData)
    door.send(files[1:2])
    second = set(uids(door.results(study)))
    assert door.orthanc.counts(study) == SOURCE_AND_RESULT
    assert len(second - first) == 1
    assert door.forwarded() == sorted(first | second)

    door.send(edited(content, PatientName="Right^Name") for content in files)
    assert [result.PatientName for result in door.results(study)] == ["Right^Name"] * 3
    assert door.forwarded() == sorted([*first | second, *uids(door.results(study))])


def test_a_correction_leaves_no_double_even_if_the_state_was_lost(door):
    study, files = exam()
    volume = np.stack(noisy_slices(2, (48, 48)))
    enhanced = edited(as_enhanced(volume), StudyInstanceUID=study, SeriesDescription="T2E")
    door.send([*files, enhanced])
    door.state.unlink()
    door.send(
        edited(c, PixelData=parsed(c).PixelData[96:] + bytes(96)) for c in (files[1], enhanced)
    )
    assert door.orthanc.counts(study) == [*SOURCE_AND_RESULT, ("T2E", 1), ("T2E CSTD", 1)]


def test_a_failed_forward_holds_up_no_other_series_and_denoises_nothing_again(door):
    door.receiver.kill()
    (one, first), (other, second) = exam(), exam()
    jobs = door.send(first + second)
    assert door.orthanc.counts(one) == door.orthanc.counts(other) == SOURCE_AND_RESULT
    assert [(job.standing, job.peer) for job in jobs] == [("failing", "destination")] * 2
    assert "Connection refused" in door.command("status")
    door.receiver.start()
    wait_for(lambda: door.settle() == [])
    assert len(door.client.asked) == 2
    assert door.forwarded() == uids(door.results(one) + door.results(other))


def test_a_forward_that_is_cut_off_goes_on_where_it_stopped(door):
    class Interrupted(Hasty):
        def forward(self, modality, instances):
            super().forward(modality, instances)
            door.receiver.kill()

    study, files = exam(40, (16, 16))
    door.orthanc.upload(files)
    door.settle(Interrupted(door.orthanc.url))
    assert 0 < len(door.forwarded()) < 40
    door.receiver.start()
    wait_for(lambda: door.settle() == [])
    assert door.forwarded() == uids(door.results(study))


def test_a_failing_series_that_is_deleted_is_shown_until_a_retry(door):
    door.receiver.kill()
    patient = door.orthanc.upload(exam(1)[1])[0]["ParentPatient"]
    door.settle()
    door.orthanc.http.delete(f"/patients/{patient}").raise_for_status()
    door.settle(until=lambda job: job.standing == "given_up")
    assert "deleted" in door.command("status")
    door.command("retry")
    assert door.settle() == []


def test_no_series_is_skipped_when_the_database_is_restored_or_replaced(door):
    (backed_up, files), backup = exam(), door.folder / "backup"
    door.send(files)
    door.swap_database(lambda folder: shutil.copytree(folder, backup))
    lost, files = exam()
    door.send(files)
    expected = uids(door.results(backed_up) + door.results(lost))

    def restore(folder):
        shutil.rmtree(folder)
        backup.rename(folder)

    for change in (restore, shutil.rmtree):
        door.swap_database(change)
        study, new = exam()
        # So many that the numbers of the changes pass those that the bridge has read.
        assert door.send(new + files + exam(24, (16, 16), SeriesDescription="other")[1]) == []
        assert door.orthanc.counts(study) == door.orthanc.counts(lost) == SOURCE_AND_RESULT
        expected += uids(door.results(study))
    assert door.forwarded() == sorted(expected)
    assert len(door.client.asked) == 6


def test_a_state_of_the_first_format_keeps_its_place_and_its_queue(door):
    (done, first), (queued, second), (unread, third) = exam(), exam(), exam()
    door.orthanc.upload(first)
    pending = door.orthanc.upload(second)[0]["ParentSeries"]
    deleted = door.orthanc.upload(exam(1, PatientID="DELETED")[1])[0]["ParentPatient"]
    last = door.orthanc.http.get("/changes").json()["Last"]
    door.orthanc.http.delete(f"/patients/{deleted}").raise_for_status()
    with closing(sqlite3.connect(door.state)) as db, db:
        db.executescript(FORMAT_1)
        db.execute("INSERT INTO cursor VALUES (1, ?)", [last])
        db.execute("INSERT INTO pending VALUES (?, 2, 1.5)", [pending])
    door.send(third)
    wait_for(lambda: door.settle() == [])
    counts = [door.orthanc.counts(study) for study in (done, queued, unread)]
    assert counts == [[("T2", 3)], SOURCE_AND_RESULT, SOURCE_AND_RESULT]


def test_a_rule_finds_the_prior_and_late_images_keep_it(door):
    patient = {"PatientID": "FOLLOWED", **T2}
    follow_up = {"SeriesDescription": "follow-up", "StudyDate": "20260101", **patient}
    study, files = exam(4, **follow_up)
    _, prior = exam(4, seed=10, StudyDate="20240101", **patient)
    _, stranger = exam(1, StudyDate="20250101", IssuerOfPatientID="ELSEWHERE", **patient)
    _, too_long = exam(1, StudyDate="20250101", NumberOfFrames=999, **patient)
    alone, without = exam(**follow_up | {"PatientID": "NEW"})
    door.send(prior + stranger + too_long + files[:3] + without)
    door.send(exam(1, StudyDate="20251231", **patient)[1] + files[3:])
    asked = [options.prior for options in door.client.asked if options.prior]
    assert sorted(asked) == sorted([series_uid(too_long), "auto", *[series_uid(prior)] * 2])
    assert door.orthanc.counts(study) == [("follow-up", 4), ("follow-up CSTD", 4)]
    for uid, drawn_on in ((study, [True] * 4), (alone, [False] * 3)):
        assert ["prior" in one.DerivationDescription for one in door.results(uid)] == drawn_on


def test_what_is_refused_is_given_up_and_can_be_queued_again(door):
    study, files = exam()
    [job] = door.send([*files[:2], edited(files[2], PixelData=bytes(10))])
    assert len(door.forwarded()) == 2
    [listed] = json.loads(door.command("status", "--json"))["series"]
    assert (listed["id"], listed["state"], listed["peer"]) == (job.series, "given_up", "denoiser")
    assert "1 unreadable" in listed["reason"]

    assert door.command("retry", job.series[:8]) == "1 series queued again.\n"
    assert "waiting" in door.command("status")
    assert [job.standing for job in door.settle()] == ["given_up"]
    assert len(door.client.asked) == 2
    assert door.send(files[2:]) == []
    assert door.forwarded() == uids(door.results(study))


def test_the_health_check_and_the_metrics_show_what_is_wrong(site, door):
    port = free_port()
    probe = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False)

    def metrics():
        text = probe.get("/metrics", headers={"Authorization": f"Bearer {KEY}"}).text
        samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
        return {(s.name.removeprefix("cstd_bridge_"), *s.labels.values()): s.value for s in samples}

    with door.process("--port", port, password="wrong-password"):
        wait_for(lambda: "CSTD_ORTHANC_PASSWORD" in probe.get("/healthz").text)
        assert (probe.get("/healthz").status_code, metrics()["orthanc_up",]) == (503, 0)
        assert "status 401" in door.command("status")
    with door.process("--port", port), ExitStack() as outage:
        wait_for(lambda: probe.get("/healthz").is_success)
        assert probe.get("/metrics").status_code == 401
        site.retrieval.kill()
        outage.callback(site.retrieval.start)
        study, files = exam()
        door.orthanc.upload(files)
        wait_for(lambda: metrics()["failing_series", "denoiser"])
        assert metrics()["oldest_waiting_seconds",] > 0
        status = door.command("status")
        assert "is running" in status
        assert "retrieval service" in status
        outage.close()
        wait_for(lambda: metrics()["oldest_waiting_seconds",] == 0)
    assert len(door.forwarded()) == 3
    log = (door.folder / "log").read_text()
    assert {json.loads(line).get("peer") for line in log.splitlines()} == {
        None,
        "orthanc",
        "denoiser",
    }
    assert not any(secret in log for secret in (KEY, "wrong-password", study, series_uid(files)))


def test_a_bridge_whose_port_is_taken_stops_and_says_so(door):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        bridge = door.process("--port", taken.getsockname()[1])
        done = subprocess.run(bridge.command, env=bridge.environment, capture_output=True)
    assert (done.returncode, b"CSTD_BRIDGE_PORT" in done.stderr) == (1, True)


def test_two_bridges_cannot_share_a_state(tmp_path):
    with claimed(tmp_path / "state"), pytest.raises(Conflict), claimed(tmp_path / "state"):
        pass


@pytest.mark.parametrize("part", ["bridge", "denoiser", "retrieval", "redis", "orthanc"])
def test_each_image_arrives_once_when_a_part_is_killed_midway(site, door, part):
    study, files = exam(60, (32, 32), seed=1000 * len(part))
    cache = redis.from_url(site.redis.url)
    cache.flushall()
    door.orthanc.upload(files)
    with door.process() as bridge:
        if part in ("bridge", "orthanc"):
            wait_for(lambda: len(door.orthanc.counts(study)) == 2)
        else:
            wait_for(cache.dbsize)
        killed = {"bridge": bridge, "orthanc": door.orthanc, **vars(site)}[part]
        killed.kill()
        if part != "orthanc":
            assert dict(door.orthanc.counts(study)).get("T2 CSTD", 0) < 60
        killed.start()
        with opened(door.state) as db:
            wait_for(lambda: not Queue(db).jobs())

    results = door.results(study)
    assert door.orthanc.counts(study) == [("T2", 60), ("T2 CSTD", 60)]
    assert sorted(result.InstanceNumber for result in results) == list(range(1, 61))
    # A result that was made without the library would be in another series.
    with_library = door.client.denoise(files[0])
    assert with_library.references
    assert results[0].SeriesInstanceUID == series_uid([with_library.content])
    # Orthanc may have been killed in a C-STORE, which is then sent again.
    assert sorted(set(door.forwarded()) if part == "orthanc" else door.forwarded()) == uids(results)


def rules(tmp_path, text):
    (tmp_path / "rules.toml").write_text(text)
    return Rules.load(tmp_path / "rules.toml")


def test_the_examples_in_the_shipped_rules_set_their_options(tmp_path):
    text = (ROOT / "deploy/rules.toml").read_text()
    guided, diffusion, rest = rules(tmp_path, text[text.index("# [[") :].replace("# ", "")).rule
    assert guided.options("1.2", None).model_dump(exclude_defaults=True) == {
        "strength": 0.8,
        "guide": "1.2",
        "prior": "auto",
        "require_retrieval": True,
    }
    options = diffusion.options(None, None)
    assert (options.series, options.floor, options.guide) == ("diffusion", "keep", "none")
    assert rest == Rule()


def test_an_empty_pattern_in_a_rule_counts_as_left_out(tmp_path):
    assert rules(tmp_path, '[[rule]]\ndescription = ""\nguide = ""') == Rules.load(None)


@pytest.mark.parametrize(
    "line",
    ["description = false", 'guide = "("', 'prior = "1.2"', "flor = 1", r'guide = "\bpd\b"'],
)
def test_a_fault_in_a_rule_is_named_with_its_place(tmp_path, line):
    with pytest.raises(InvalidInput, match=f"rule 2: {line.split()[0]}"):
        rules(tmp_path, f"[[rule]]\n[[rule]]\n{line}")


@pytest.mark.parametrize("text", ["", "[rule]", "[[rules]]", "strength = 0.5\n[[rule]]"])
def test_rules_that_lack_their_heading_are_told_so(tmp_path, text):
    with pytest.raises(InvalidInput, match=r"under a line \[\[rule\]\]"):
        rules(tmp_path, text)
