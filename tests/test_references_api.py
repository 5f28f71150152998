import io
import signal
import socket

import nibabel
import numpy as np
import pytest
import redis
import torch
from PIL import Image, ImageDraw
from safetensors.torch import load_file
from torchvision.models import resnet50
from typer.testing import CliRunner

from cstd.cli import references
from cstd.simulation.files import STORED_PEAK
from cstd_denoising.formats.containers import Member
from cstd_denoising.network.extractor import imagenet_input
from cstd_denoising.options import Options
from cstd_denoising.pretrained import RESNET50, pretrained
from cstd_denoising.references import cache
from cstd_denoising.references.resnet import ResNet50
from cstd_shared.errors import NotFound
from scans import brain, dicom, error, noisy, noisy_slices, npy, parsed, png, series, zipped
from servers import KEY, redis_server, service, wait_for


def add(http, content, **query):
    return http.post("/v1/references", params=query, content=content).raise_for_status().json()


def lettered(image):
    picture = Image.fromarray((image * 200).astype(np.uint8))
    ImageDraw.Draw(picture).text((4, 4), "DOE^JANE 1961-04-02", 255, font_size=12)
    return png(np.array(picture))


def test_the_nearest_slice_of_another_patient_is_used(http, client):
    ids = {level: add(http, dicom(brain(level), f"P{level}"))["ids"] for level in (40, 88, 115)}
    source = dicom(noisy(brain(89)))
    with_one, without = client.denoise(source), client.denoise(source, Options(reference="none"))
    assert (with_one.references, without.references) == (ids[88], [])
    helped, alone = (parsed(one.content).pixel_array / STORED_PEAK for one in (with_one, without))
    assert error(helped, brain(89)) < 0.95 * error(alone, brain(89))
    assert client.denoise(dicom(noisy(brain(89)), "P88")).references in (ids[40], ids[115])
    [hits] = http.post("/v1/references/search", content=source).json()["hits"]
    assert [hits[0]["id"], len(hits)] == [*ids[88], 3]
    named = client.denoise(source, Options(reference=",".join(ids[40] + ids[115])))
    assert named.references == ids[40] + ids[115]


@pytest.mark.parametrize(("spacing", "asked"), [(1, [1, 1, 1]), (5, [0, 1, 2])])
def test_slices_that_lie_close_share_a_search(http, client, spacing, asked):
    levels = (40, 88, 115)
    ids = [add(http, dicom(brain(level), f"P{level}"))["ids"] for level in levels]
    files = series([noisy(brain(level), 0.01) for level in levels], spacing)
    members = [Member(str(n), content.__bytes__) for n, content in enumerate(files)]
    found = [entry.references for entry, _ in client.denoise_series(members)]
    assert found == [ids[n] for n in asked]


def test_the_embedding_is_torchvisions_resnet50():
    weights, theirs = load_file(pretrained(RESNET50)), resnet50().eval()
    theirs.load_state_dict(weights)
    theirs.fc = torch.nn.Identity()
    images = imagenet_input(torch.from_numpy(np.stack(noisy_slices(3, (64, 64))))[:, None])
    ours = ResNet50(weights)
    with torch.inference_mode():
        for batch in (images[:1], images):
            torch.testing.assert_close(ours(batch), theirs(batch), atol=1e-3, rtol=1e-3)


def test_a_reference_is_stored_once_and_can_be_removed(http, client):
    [id_] = add(http, dicom(brain(), "A"))["ids"]
    assert add(http, dicom(brain(), "A")) == {"ids": [id_], "new": 0, "left_out": {}}
    add(http, zipped({"B/1.npy": npy(brain(70)), "B/2.npy": npy(brain(71))}))
    assert http.get(f"/v1/references/{id_}").json()["rows"] == 96
    listed = http.get("/v1/references/subjects").json()
    assert [one["references"] for one in listed["subjects"]] == [1, 2]
    assert client.reembed() == 0
    assert (
        client.remove_subject("B"),
        client.remove_reference(id_),
        client.references().total,
    ) == (2, 1, 0)
    with pytest.raises(NotFound):
        client.denoise(dicom(), Options(reference=id_))


@pytest.mark.parametrize(
    "call",
    [
        "POST ",
        "GET ",
        "DELETE ?subject=A&",
        "GET /subjects",
        "POST /search",
        "POST /reembed",
        "GET /{id}",
        "GET /{id}/image",
        "DELETE /{id}",
    ],
)
def test_a_misspelt_parameter_is_refused_and_changes_nothing(http, client, call):
    [id_] = add(http, dicom(brain(), "A"))["ids"]
    method, path = call.format(id=id_).split(" ")
    address = f"/v1/references{path}{'' if '?' in path else '?'}subjct=B"
    problem = http.request(method, address, content=dicom(brain(70))).json()
    assert (problem["code"], problem["detail"][:7]) == ("invalid_request", "subjct:")
    assert client.references().total == 1


def test_routes_list_their_own_error_codes(http):
    paths = http.get("/openapi.json").json()["paths"]

    def codes(method, path, under="/v1/references"):
        answers = paths[f"{under}{path}"][method]["responses"].values()
        kinds = [kind for answer in answers for kind in answer.get("content", {}).values()]
        return {code for kind in kinds for code in kind.get("examples", {})}

    always = {"invalid_request", "unauthorized", "foreign_origin", "foreign_host"}
    assert codes("get", "") == codes("delete", "") == always | {"retrieval_unavailable"}
    assert codes("get", "/{id}") - codes("get", "") == {"reference_not_found"}
    assert codes("post", "/reembed") - codes("get", "") == {"busy", "no_pretrained"}
    push, pull = codes("post", "/dicomweb/studies", ""), codes("post", "/v1/pacs/denoise", "")
    assert (push - pull, "not_in_pacs" in pull - push) == ({"empty", "form_data"}, True)
    assert not pull & {"colour", "no_subject"}
    assert codes("post", "/reembed") < codes("post", "/search")
    assert codes("post", "") - codes("post", "/search") == {
        "no_subject",
        "lossy",
        "vendor_denoised",
    }


def test_the_command_keeps_subjects_apart_and_pairs_together(
    denoiser, client, tmp_path, monkeypatch
):
    monkeypatch.setenv("CSTD_API_KEY", KEY)
    monkeypatch.setattr(references, "FILES_AT_ONCE", 1)
    for n, folder in enumerate(["site-a/anna", "site-a/ben", "site-b/ben"]):
        (tmp_path / folder / "anat").mkdir(parents=True)
        pair = nibabel.Nifti1Pair(brain(70 + n).T[..., None], np.eye(4))
        nibabel.save(pair, tmp_path / folder / "anat/t1.img")

    def run(*arguments):
        return CliRunner().invoke(references.app, [*map(str, arguments), "--url", denoiser.url])

    assert "different subjects" in str(run("add", tmp_path).exception)
    assert run("add", tmp_path / "site-a").stdout == "2 slices added, 0 already there\n"
    label = run("list").stdout.split()[2]
    assert run("remove", "--subject", label).stdout == "1 removed\n"
    assert (client.remove_subject("anna"), client.remove_subject("ben")) == (0, 1)


def test_references_are_turned_upright(http, client):
    turned = dicom(brain()[::-1].T.copy(), ImageOrientationPatient=[0, -1, 0, 1, 0, 0])
    [id_] = add(http, turned)["ids"]
    assert add(http, dicom(brain()))["ids"] == [id_]
    assert (
        error(np.array(Image.open(io.BytesIO(client.reference_image(id_)))) / 255, brain()) < 0.03
    )


def test_unfit_slices_are_left_out_and_counted(http, client):
    clean = brain(shape=(200, 180))
    files = {
        "s/fit": dicom(clean),
        "s/air": dicom(0 * clean),
        "s/noisy": dicom(noisy(clean)),
        "s/flagged": dicom(brain(70), BurnedInAnnotation="YES"),
        "s/lettered": lettered(clean),
        "s/ours": client.denoise(dicom()).content,
        "nobodys": npy(clean),
    }
    report = add(http, zipped(files))
    assert report["new"] == 1
    assert report["left_out"] == {
        "empty": 1,
        "noisy": 1,
        "annotated": 2,
        "own_output": 1,
        "no_subject": 1,
    }


def test_without_retrieval_it_denoises_and_says_so(http, retrieval, client):
    add(http, dicom(brain(), "OTHER"))
    source = dicom()
    retrieval.kill()
    try:
        answer = http.post("/v1/denoise", content=source)
        assert (answer.headers["X-CSTD-Reference"], answer.headers["X-CSTD-Retrieval"]) == (
            "none",
            "unavailable",
        )
        assert answer.content == client.denoise(source, Options(reference="none")).content
        assert http.post("/v1/denoise?require_retrieval=true", content=source).status_code == 503
        assert http.get("/v1/references").json()["code"] == "retrieval_unavailable"
    finally:
        retrieval.start()
    assert client.denoise(source).references


def test_redis_caches_embeddings_and_is_never_needed(http, retrieval):
    [near], [far] = (add(http, dicom(brain(level), "OTHER"))["ids"] for level in (88, 40))
    source = dicom(patient="SECRET-ID")
    with (
        redis_server() as server,
        service("cstd_denoising", retrieval_url=retrieval.url, redis_url=server.url) as cached,
    ):
        first, store = cached.http.post("/v1/denoise", content=source), redis.from_url(server.url)
        [key] = wait_for(store.keys)
        assert 0 < store.ttl(key) <= 24 * 3600
        assert b"resnet50" in key
        assert b"SECRET" not in key + store.get(key)

        def found(content):
            return cached.http.post("/v1/denoise", content=content).headers["X-CSTD-Reference"]

        # With another slice's vector under its key, a slice must get that slice's reference.
        assert (first.headers["X-CSTD-Reference"], found(dicom(brain(40)))) == (near, far)
        [other] = wait_for(lambda: found(dicom(brain(40))) and set(store.keys()) - {key})
        store.copy(other, key, replace=True)
        wait_for(lambda: found(source) == far, 30)
        assert 'lookups_total{result="hit"} 0.0' not in cached.http.get("/metrics").text
        for fault in (signal.SIGSTOP, signal.SIGKILL):
            server.process.send_signal(fault)
            assert cached.http.post("/v1/denoise", content=source).content == first.content


@pytest.mark.timeout(30)
def test_a_redis_that_never_answers_is_given_up_on(caplog):
    """Its socket would wait for an hour, as a name look-up can, so only the cache can give up."""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"redis://127.0.0.1:{silent.getsockname()[1]}?socket_timeout=3600"
        hanging = cache.Cache(address, 60)
        assert [hanging.get(["key"]) for _ in range(5)] == [{}] * 5
        assert caplog.text.count("does not answer") == 1
