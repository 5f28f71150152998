"""POST /v1/review, and the OpenAPI description."""

import random

import numpy as np
import pytest

from cstd_denoising.formats.containers import Member
from cstd_denoising.options import Options, ReviewOptions
from scans import brain, dicom, identifiers, noisy, noisy_slices, npy, parsed, saved, series


def members(files):
    return [Member(str(n), content.__bytes__) for n, content in enumerate(files)]


def test_a_review_shows_what_denoising_returns_in_order_of_position(client, http):
    [id_] = http.post("/v1/references", content=dicom(brain(70), "OTHER")).json()["ids"]
    label = "T2\u2028tse"
    attributes = {"SpecificCharacterSet": "ISO_IR 192", "RescaleSlope": 2, "PixelSpacing": [3, 2]}
    files = members(
        [*series(noisy_slices(4), SeriesDescription=label, **attributes)[::-1], b"text"]
    )
    start, opening, *slices, skipped = client.review(files, ReviewOptions(strength=0.6))
    assert (start.series, opening.label, opening.slices) == (2, label, 4)
    uid = parsed(files[0].read()).SeriesInstanceUID
    assert [(one.name, one.files) for one in start.contents] == [(uid, 4), ("4", 1)]
    assert (skipped.entry.name, skipped.entry.code) == ("4", "unsupported_format")
    assert [view.name for view in slices] == ["3", "2", "1", "0"]

    results = {e.name: (e, c) for e, c in client.denoise_series(files, Options(strength=0.6))}
    for view in slices:
        entry, content = results[view.name]
        for picture, file in (
            (view.source, files[int(view.name)].read()),
            (view.denoised, content),
        ):
            assert np.abs(picture.pixels() * view.unit - parsed(file).pixel_array).max() < 3
        assert (view.references, view.drew_on, view.aspect) == ([id_], ["neighbours"], 1.5)
        assert view.sigma_before == pytest.approx(entry.sigma, rel=1e-3)
        assert view.sigma_after == pytest.approx(0.4 * entry.sigma, rel=0.3)
        checks = (view.shift, view.residual, view.held_back)
        assert checks == pytest.approx((entry.shift, entry.residual, entry.held_back), abs=0.06)
        assert view.residual > 0.2
    assert [
        v.name
        for v in client.review(files[:4], ReviewOptions(slices="middle"))
        if v.kind == "slice"
    ] == ["1"]


def test_a_named_subjects_own_slice_is_a_prior_and_never_a_reference(client, http):
    [own] = http.post("/v1/references?subject=anna", content=npy(brain())).json()["ids"]

    def reviewed(**options):
        _, opening, view = client.review(members([npy(noisy(brain()))]), ReviewOptions(**options))
        return view.references, opening.prior, view.prior is not None

    assert reviewed(subject="ben", prior="auto") == ([own], "not_found", False)
    assert reviewed(subject="anna") == ([], None, False)
    assert reviewed(subject="anna", prior="auto") == ([], "used", True)


def shown(client, files):
    """The opening line, and the files' numbers by volume and position."""
    options = ReviewOptions(strength=0, reference="none")
    mixed = members(files)
    random.Random(0).shuffle(mixed)
    _, opening, *slices = client.review(mixed, options)
    return opening, {(view.volume, view.position): int(view.name) for view in slices}


def acquired(count, attributes):
    shared, images = identifiers(), noisy_slices(count, (32, 32))
    return [
        dicom(image, InstanceNumber=n + 1, **shared, **attributes(n))
        for n, image in enumerate(images)
    ]


# The volumes and positions of an interleaved cine, whose middle slice got fewer phases.
UNEVEN = [(0, 0), (1, 0), (2, 0), (0, 2), (1, 2), (2, 2), (0, 1), (1, 1)]


def at(position):
    return {"ImagePositionPatient": [0, 0, 3 * position]}


@pytest.mark.parametrize(
    ("count", "attributes", "place"),
    [
        (6, lambda n: at(n) | {"AcquisitionNumber": 1 + n % 2}, lambda n: (0, n)),
        (6, lambda n: at(n) | {"TriggerTime": 500 * (n % 2) + n}, lambda n: (0, n)),
        (6, lambda n: at(0) | {"TriggerTime": 40 * n}, lambda n: (n, 0)),
        (6, lambda n: at(n // 3) | {"TriggerTime": 40 * (n % 3)}, lambda n: (n % 3, n // 3)),
        (6, lambda n: at(n // 2) | {"EchoTime": 9 + 80 * (n % 2)}, lambda n: (n % 2, n // 2)),
        (5, lambda n: at(n % 3) | {"AcquisitionNumber": 1 + n // 3}, lambda n: (n // 3, n % 3)),
        (
            len(UNEVEN),
            lambda n: at(UNEVEN[n][1]) | {"TriggerTime": 40 * UNEVEN[n][0] + n},
            UNEVEN.__getitem__,
        ),
        (6, lambda n: at(n / 100) | {"PixelSpacing": [0.03, 0.03]}, lambda n: (0, n)),
    ],
    ids=["interleaved", "gated", "cine", "stack", "echoes", "broken off", "uneven", "microscopy"],
)
def test_slices_are_placed_in_anatomy_and_time(client, count, attributes, place):
    opening, found = shown(client, acquired(count, attributes))
    assert found == {place(n): n for n in range(count)}
    assert (opening.volumes - 1, opening.positions - 1) == tuple(np.max(list(found), axis=0))


@pytest.mark.parametrize("folder", ["siemens-prostate-t2", "philips-t1-thin", "ge-signed"])
def test_real_slices_numbered_as_two_interleaved_passes_are_one_stack(client, data, folder):
    datasets = [parsed(f.read_bytes()) for f in sorted((data / "dicom" / folder).glob("*.dcm"))]
    for n, dataset in enumerate(datasets):
        dataset.AcquisitionNumber = 1 + n % 2
    opening, found = shown(client, [saved(dataset) for dataset in datasets])
    heights = [datasets[found[0, n]].SliceLocation for n in range(len(datasets))]
    assert opening.volumes == 1
    assert heights in (sorted(heights), sorted(heights, reverse=True))


def test_a_review_that_cannot_start_gets_a_status(http):
    assert http.post("/v1/review?guide=lacking", content=dicom()).json()["code"] == "guide_unusable"


@pytest.mark.parametrize("path", ["/", "/docs", "/static/main.js"])
def test_a_browser_keeps_no_part_of_the_pages_past_an_upgrade(http, path):
    assert http.get(path).headers["Cache-Control"] == "no-cache"


def test_every_parameter_and_header_has_a_description_and_an_example(http):
    paths = http.get("/openapi.json").json()["paths"].values()
    operations = [operation for methods in paths for operation in methods.values()]
    parameters = [p for operation in operations for p in operation.get("parameters", [])]
    responses = [r for operation in operations for r in operation["responses"].values()]
    headers = [h for response in responses for h in response.get("headers", {}).values()]
    assert len(parameters) > 30
    assert all(". Example: `" in parameter["description"] for parameter in parameters)
    assert len(headers) > 10
    assert all(header["description"] and header["example"] for header in headers)
