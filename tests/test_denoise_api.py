import gzip
import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cstd.simulation.files import as_nifti, from_nifti
from cstd_denoising.formats.containers import Member, boundary_of, unpack
from cstd_denoising.formats.limits import Limits
from cstd_denoising.options import Options
from scans import (
    brain,
    dicom,
    error,
    identifiers,
    loaded,
    multipart,
    noisy,
    noisy_slices,
    npy,
    parsed,
    png,
    series,
    unzipped,
    zipped,
)

CLEAN = brain()
NOISY = noisy(CLEAN)
FORMATS = {
    "dicom": (dicom(NOISY), lambda c: parsed(c).pixel_array / 1000),
    "gzipped dicom": (gzip.compress(dicom(NOISY)), lambda c: parsed(c).pixel_array / 1000),
    "nifti": (as_nifti(NOISY[None], np.eye(4)), lambda c: from_nifti(c)[0]),
    "gzipped nifti": (
        gzip.compress(as_nifti(NOISY[None], np.eye(4))),
        lambda c: from_nifti(gzip.decompress(c))[0],
    ),
    "png 8": (png((NOISY * 180).astype("u1")), lambda c: np.array(Image.open(io.BytesIO(c))) / 180),
    "png 16": (
        png((NOISY * 4e4).astype("u2")),
        lambda c: np.array(Image.open(io.BytesIO(c))) / 4e4,
    ),
    "tiny floats": (npy(NOISY * 1e-9), lambda c: loaded(c) * 1e9),
    "big-endian by column": (npy(np.asfortranarray(NOISY * 900, ">i4")), lambda c: loaded(c) / 900),
}


def results_of(http, files, **query):
    answer = unzipped(
        http.post("/v1/denoise", params=query, content=zipped(files)).raise_for_status().content
    )
    return {
        entry["name"]: entry for entry in json.loads(answer.pop("report.json"))["entries"]
    }, answer


@pytest.mark.parametrize(("content", "decode"), FORMATS.values(), ids=FORMATS)
def test_each_format_comes_back_denoised_in_its_own_scale(http, content, decode):
    mislabelled = {"Content-Type": "application/x-www-form-urlencoded"}
    answer = http.post("/v1/denoise", content=content, headers=mislabelled)
    assert error(decode(answer.content), CLEAN) < 0.5 * error(NOISY, CLEAN)


def test_the_headers_say_what_was_done(http):
    headers = http.post("/v1/denoise", content=dicom(NOISY)).headers
    assert float(headers["X-CSTD-Sigma"]) == pytest.approx(80, rel=0.1)
    assert (headers["X-CSTD-Reference"], headers["X-CSTD-Retrieval"]) == ("none", "empty")
    assert headers["X-CSTD-Model"] == http.get("/readyz").json()["model"]
    assert "network;dur=" in headers["Server-Timing"]


def test_strength_blends_with_the_source(client):
    none, half, full = (
        loaded(client.denoise(npy(NOISY), Options(strength=s)).content) for s in (0, 0.5, 1)
    )
    assert np.array_equal(none, NOISY)
    assert np.allclose(half, (NOISY + full) / 2, atol=1e-6)


def test_sigma_is_in_stored_values_and_overrides_the_estimate(client):
    source = dicom(NOISY, RescaleSlope=4, RescaleIntercept=0)
    answers = [client.denoise(source, Options(sigma=sigma)) for sigma in (0, 10, 80)]
    changes = [
        error(parsed(a.content).pixel_array, parsed(source).pixel_array * 1.0) for a in answers
    ]
    assert [answer.sigma for answer in answers] == [0, 10, 80]
    assert 0 == changes[0] < changes[1] < changes[2] / 3
    assert client.denoise(source).sigma == pytest.approx(80, rel=0.1)


def test_the_noise_map_follows_the_noise(client):
    clean, sigma = brain(shape=(224, 192)), np.linspace(0.05, 0.1, 192)
    level = loaded(client.denoise(npy(noisy(clean, sigma)), Options(output="noise")).content)
    assert np.median(np.abs(level / sigma - 1)) < 0.1


@pytest.mark.parametrize("value", [0, 7])
def test_a_flat_slice_comes_back_unchanged(client, value):
    flat = np.full((40, 40), value, np.int16)
    assert np.array_equal(loaded(client.denoise(npy(flat)).content), flat)


@pytest.mark.parametrize("sigma", [0.05, 0.1, 0.15])
def test_an_even_object_is_not_taken_for_air(client, sigma):
    even = noisy(np.ones((96, 96)), sigma)
    assert loaded(client.denoise(npy(even)).content).mean() == pytest.approx(1, abs=0.02)


def test_a_z_scored_image_keeps_its_scale(client):
    mean, spread = NOISY.mean(), NOISY.std()
    result = loaded(client.denoise(npy((NOISY - mean) / spread)).content) * spread + mean
    assert error(result, CLEAN) < 0.5 * error(NOISY, CLEAN)


def test_a_hot_pixel_stays_and_disturbs_nothing(client):
    image = NOISY.copy()
    image[5, 5] = 500
    result = loaded(client.denoise(npy(image)).content)
    assert result[5, 5] == pytest.approx(500, abs=1)
    assert error(result[10:], CLEAN[10:]) < 0.5 * error(NOISY, CLEAN)


def test_masked_air_stays_zero(client):
    masked = NOISY * (CLEAN > 0.05)
    result = loaded(client.denoise(npy(masked)).content)
    assert not result[:5].any()
    assert error(result, CLEAN) < 0.85 * error(masked, CLEAN)


@pytest.mark.parametrize("query", ["strength=2", "sigma=nan", "reference=../x", "strenght=1"])
def test_a_bad_query_is_named(http, query):
    answer = http.post(f"/v1/denoise?{query}", content=npy(NOISY))
    assert (answer.status_code, answer.headers["content-type"]) == (400, "application/problem+json")
    assert answer.json()["detail"].startswith(query.partition("=")[0])


def test_a_form_upload_is_told_what_to_do(http):
    assert "--data-binary" in http.post("/v1/denoise", files={"file": dicom()}).json()["detail"]


def test_the_report_accounts_for_every_file(http):
    first, second = series(noisy_slices(2))
    files = {"a/1": first, "a/2": second, "copy": first, "cut": second[:-99], "notes.txt": b"text"}
    entries, results = results_of(http, files | {"b.npy": npy(NOISY)})
    assert {name: entry["code"] or entry["status"] for name, entry in entries.items()} == {
        **dict.fromkeys(results, "denoised"),
        **{"copy": "duplicate", "cut": "unreadable", "notes.txt": "unsupported_format"},
    }
    assert set(results) == {"a/1", "a/2", "b.npy"}
    assert len({parsed(results[name]).SeriesInstanceUID for name in ("a/1", "a/2")}) == 1
    assert entries["a/1"]["result_uid"] == parsed(results["a/1"]).SOPInstanceUID


def test_sidecars_in_an_archive_speak_for_their_images(http):
    image = as_nifti(NOISY[None], np.eye(4))
    files = {"a.json": b'{"Units": "rad"}', "a.nii": image, "report.json": image}
    entries, results = results_of(http, files)
    assert [entries[name]["code"] for name in ("a.json", "a.nii")] == ["sidecar", "not_magnitude"]
    assert list(results) == ["duplicate-1/report.json"]


def test_nan_outside_stays_and_the_rest_is_denoised(client):
    head = CLEAN > 0.05
    result = loaded(client.denoise(npy(np.where(head, NOISY, np.nan))).content)
    assert np.array_equal(np.isnan(result), ~head)
    assert error(result[head], CLEAN[head]) < error(NOISY[head], CLEAN[head])


def test_multipart_is_answered_in_kind_and_order_does_not_matter(http):
    files = series(noisy_slices(4))
    answer = http.post("/v1/denoise", content=multipart(files[::-1]))
    _, parts = unpack(
        io.BytesIO(answer.content), Limits(), boundary_of(answer.headers["content-type"])
    )
    assert [part.read() for part in parts[-2::-1]] == list(results_of(http, files)[1].values())
    assert len(json.loads(parts[-1].read())["entries"]) == 4
    assert http.post("/v1/denoise", content=multipart(files)[:-40]).json()["code"] == "truncated"


def test_intensity_does_not_flicker_through_a_volume(client):
    clean = np.stack([brain(level) for level in range(70, 94)])
    result = from_nifti(client.denoise(as_nifti(noisy(clean), np.eye(4))).content)
    ratios = [
        image[truth > 0.3].mean() / truth[truth > 0.3].mean()
        for image, truth in zip(result, clean, strict=True)
    ]
    assert np.abs(np.diff(ratios)).max() < 0.01


def test_neighbours_are_used_and_listed_but_never_across_patients(http):
    shared = identifiers()
    files = series(noisy_slices(3), **shared)
    stranger = dicom(NOISY, "OTHER", ImagePositionPatient=[0, 0, 3], **shared)
    entries, results = results_of(http, [*files, stranger])
    assert [entry["drew_on"] for entry in entries.values()] == [["neighbours"]] * 3 + [[]]
    listed = [
        item.ReferencedSOPInstanceUID for item in parsed(results["2.dcm"]).SourceImageSequence
    ]
    assert listed == [parsed(files[n]).SOPInstanceUID for n in (2, 1, 0)]
    assert not results_of(http, files, neighbours=False)[0]["1.dcm"]["drew_on"]


def test_a_guide_is_placed_by_its_geometry(http):
    shared = identifiers()
    guide_uid, target = shared.pop("SeriesInstanceUID"), dicom(NOISY, **shared)
    same = dicom(CLEAN, SeriesInstanceUID=guide_uid, **shared)
    placement = {"ImageOrientationPatient": [0, 1, 0, -1, 0, 0], "ImagePositionPatient": [79, 0, 0]}
    turned = dicom(np.rot90(CLEAN).copy(), SeriesInstanceUID=guide_uid, **placement, **shared)
    alone, guided, by_turned = (
        parsed(results_of(http, files, guide=guide)[1]["0.dcm"])
        for files, guide in (
            ([target], "none"),
            ([target, same], guide_uid),
            ([target, turned], guide_uid),
        )
    )
    assert guided.PixelData == by_turned.PixelData
    assert error(guided.pixel_array / 1000, CLEAN) < 0.9 * error(alone.pixel_array / 1000, CLEAN)
    assert guided.SourceImageSequence[1].ReferencedSOPInstanceUID == parsed(same).SOPInstanceUID


@pytest.mark.parametrize(
    ("attributes", "code"),
    [
        ({"PatientID": "OTHER"}, "guide_other_patient"),
        ({"FrameOfReferenceUID": "1.9"}, "guide_other_space"),
        ({"SeriesInstanceUID": "1.8"}, "guide_unusable"),
    ],
)
def test_a_wrong_guide_is_refused(http, attributes, code):
    guide = dicom(CLEAN, **{"FrameOfReferenceUID": "1.2", "SeriesInstanceUID": "1.3"} | attributes)
    body = zipped([dicom(FrameOfReferenceUID="1.2"), guide])
    assert http.post("/v1/denoise?guide=1.3", content=body).json()["code"] == code


@pytest.mark.parametrize("scale", [1, 0], ids=["copy", "blank"])
def test_a_prior_that_gives_registration_no_direction_does_no_harm(http, logs, scale):
    clean = np.stack([brain(level, (48, 48)) for level in (86, 87, 88)])
    files = {"now": noisy(clean), "before": scale * noisy(clean)}
    files = {name: as_nifti(image, np.eye(4)) for name, image in files.items()}
    alone = results_of(http, {"now": files["now"]})[1]["now"]
    helped = results_of(http, files, prior="before")[1]["now"]
    assert error(from_nifti(helped), clean) < 1.05 * error(from_nifti(alone), clean)
    assert all(line.startswith("{") for line in Path(logs.name).read_text().splitlines())


def test_echoes_guide_each_other_unless_told_not_to(client):
    shared = identifiers()
    files = {str(echo): dicom(noisy(CLEAN, seed=echo), EchoTime=echo, **shared) for echo in (9, 90)}
    members = [Member(name, content.__bytes__) for name, content in files.items()]
    for options, drew_on in ((Options(), ["guide"]), (Options(guide="none"), [])):
        assert [e.drew_on for e, _ in client.denoise_series(members, options)] == [drew_on] * 2
