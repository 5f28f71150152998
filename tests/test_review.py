"""POST /v1/review, and the OpenAPI description."""

import numpy as np
import pytest

from cstd_denoising.formats.containers import Member
from cstd_denoising.options import Options, ReviewOptions
from scans import brain, dicom, noisy_slices, parsed, series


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
        assert view.attention.pixels().shape == (24, 20)
    assert [
        v.name
        for v in client.review(files[:4], ReviewOptions(slices="middle"))
        if v.kind == "slice"
    ] == ["1"]


def test_a_review_that_cannot_start_gets_a_status(http):
    assert http.post("/v1/review?guide=lacking", content=dicom()).json()["code"] == "guide_unusable"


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
