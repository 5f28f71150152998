"""References that match, and the patient's prior exam."""

import json

import nibabel
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

import cstd
from cstd.evaluation.methods import Network
from cstd_denoising.imaging.registration import Volume, register
from cstd_denoising.inference.batches import Task
from cstd_denoising.network.alignment import Placed, laid_over
from cstd_denoising.network.weights import SHIPPED
from scans import brain, dicom, error, noisy, parsed, series, template, unzipped, zipped

SHAPE = (120, 104)


def gain(helped, alone, truth):
    before, after = (error(image[truth > 0.1], truth[truth > 0.1]) for image in (alone, helped))
    return 20 * np.log10(before / after)


def moved(image, degrees=4, by=(7.3, -5.3)):
    return ndimage.shift(ndimage.rotate(image, degrees, reshape=False), by).clip(0)


@pytest.fixture(scope="module")
def denoised():
    engine = Network.load(SHIPPED).engine

    def run(image, *references):
        return next(engine.denoise([Task(image, engine.estimate([image])[0], references)]))[1]

    return run


@settings(max_examples=8)
@given(st.floats(-8, 8), st.floats(-9, 9), st.integers(70, 105), st.sampled_from([0.8, 1, 1.6]))
def test_the_truth_as_a_reference_adds_2_db_however_it_lies(denoised, degrees, by, level, zoom):
    clean = brain(level, SHAPE)
    image = noisy(clean, 0.1)
    twin = ndimage.zoom(moved(clean, degrees, (by, -by / 2)), zoom).clip(0)
    helped = denoised(image, brain(40, SHAPE), twin)
    assert gain(helped.pixels, denoised(image).pixels, clean) > 2
    assert helped.attention.shape == (30, 26)


def test_other_anatomy_and_a_copy_of_the_slice_change_nothing(denoised):
    image = noisy(brain(88, SHAPE), 0.03)
    rows, columns = np.indices(SHAPE)
    disc = np.float32(np.hypot(rows - 60, columns - 52) < 45)
    for reference in (brain(45, SHAPE), disc, 0 * disc, image, moved(image, 0, (3, -2))):
        result = denoised(image, reference)
        assert result.attention is None
        assert np.array_equal(result.pixels, denoised(image).pixels)


@pytest.mark.parametrize(("bulge", "most"), [(0, 0.008), (3, 0.013)])
def test_the_flow_follows_anatomy_and_not_noise(denoised, bulge, most):
    clean, (rows, columns) = brain(88, (200, 176)), np.indices((200, 176))
    shift = bulge * np.exp(-((rows - 80) ** 2 + (columns - 70) ** 2) / 30**2)
    other = ndimage.map_coordinates(clean, [rows + shift, columns])
    first = torch.tensor(denoised(noisy(clean, 0.1)).pixels)[None, None]
    in_place = Placed(torch.tensor(other)[None], torch.ones(2).diag(-1))
    assert error(laid_over(first, in_place).images[0, 0].numpy(), clean) < most


def exam(count, spacing, pixel, degrees=(0, 0, 0), by=(0, 0, 0), volume=None):
    """Thick slices of the template, (slices, H, W), with the head turned and moved."""
    volume = template() if volume is None else volume
    shape = np.array([count, round(200 / pixel), round(170 / pixel)])
    turned = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() * (spacing, pixel, pixel)
    offset = np.array([88, 116, 98]) + by - turned @ (shape - 1) / 2
    thick = ndimage.uniform_filter1d(volume, spacing, 0)
    slices = ndimage.affine_transform(thick, turned, offset, tuple(shape), order=1)
    return slices, np.vstack([np.column_stack([turned, offset]), (0, 0, 0, 1)])


@settings(max_examples=5)
@given(st.tuples(*[st.floats(-10, 10)] * 3), st.floats(-20, 20), st.floats(-200, 200))
def test_registration_needs_no_common_coordinates(degrees, along, origin):
    (fixed, ours), (moving, theirs) = (
        exam(8, 3, 2, by=(along, 0, 0)),
        exam(30, 4, 2.4, degrees, (1, 6, -8)),
    )
    elsewhere = np.diag([4, 2.4, 2.4, 1])
    elsewhere[:3, 3] = origin
    found = register(Volume(noisy(fixed), np.diag([3.0, 2, 2, 1])), Volume(moving, elsewhere))
    places = np.array([[0, 25, 20, 1], [7, 75, 65, 1], [4, 30, 60, 1]]).T
    assert np.abs(theirs @ found @ places - ours @ places).max() < 1  # Millimetres.


def nifti(slices, spacing, pixel):
    return nibabel.Nifti1Image(np.float32(slices.T), np.diag([pixel, pixel, spacing, 1]))


def with_lesions(volume):
    """Balls of 8 mm and contrast 0.2, in white matter."""
    even = ndimage.minimum_filter(volume[80:97], 7) > 0.8
    centres = np.zeros(volume.shape, bool)
    centres[80:97][*np.random.default_rng(0).permutation(np.argwhere(even))[:40].T] = True
    return volume + np.float32(0.2) * (ndimage.distance_transform_edt(~centres) <= 4)


def test_a_prior_helps_and_neither_hides_a_new_lesion_nor_shows_an_old_one():
    def now(volume):
        return exam(6, 3, 1.5, volume=volume)[0]

    def then(volume):
        slices = exam(16, 3, 1.3, (5, -4, 3), (2, 4, -6), volume)[0]
        shading = np.linspace(0.7, 1.2, slices.shape[2])
        return nifti(700 * noisy(shading * slices**1.2, 0.015, seed=1), 3, 1.3)

    def run(clean, prior=None):
        return cstd.denoise(nifti(noisy(clean, 0.1), 3, 1.5), prior=prior).get_fdata().T

    lesions = with_lesions(template())
    healthy, ill, prior = now(template()), now(lesions), then(template())
    alone, helped, where = run(healthy), run(healthy, prior), ill - healthy > 0.1
    assert gain(helped, alone, healthy) > 1.2
    assert (run(ill, prior) - helped)[where].mean() > 0.95 * (run(ill) - alone)[where].mean()
    assert abs((run(healthy, then(lesions)) - helped)[where].mean()) < 0.05 * 0.2


@pytest.fixture(scope="module")
def exams():
    now, then = exam(4, 4, 2)[0], exam(10, 4, 2, (4, 0, 3), (1, 5, 0))[0]
    return now, then


def files(slices, uid, **attributes):
    made = series(slices, 4, SeriesInstanceUID=uid, PixelSpacing=[2, 2], **attributes)
    return {f"{uid}/{n}": content for n, content in enumerate(made)}


def answer(http, body, **query):
    results = unzipped(http.post("/v1/denoise", content=zipped(body), params=query).content)
    return json.loads(results.pop("report.json"))["entries"], list(map(parsed, results.values()))


def pixels(results):
    return np.stack([result.pixel_array for result in results]) / 1000


def test_a_named_prior_is_told_of_and_is_not_itself_denoised(http, exams):
    now, then = exams
    current = files(noisy(now, 0.1), "1.1")
    _, alone = answer(http, current)
    entries, helped = answer(http, current | files(then, "1.2"), prior="1.2")
    assert [e["status"] for e in entries] == ["denoised"] * 4 + ["prior"] * 10
    assert all(e["prior"] == "used" and "prior" in e["drew_on"] for e in entries[:4])
    assert all("prior exam" in result.DerivationDescription for result in helped)
    assert "prior" not in alone[0].DerivationDescription
    assert helped[0].SeriesInstanceUID != alone[0].SeriesInstanceUID
    assert gain(pixels(helped), pixels(alone), now) > 1


def test_a_prior_that_cannot_be_matched_changes_nothing_and_says_so(http, exams):
    current = files(noisy(exams[0], 0.1), "1.1")
    blobs = ndimage.gaussian_filter(np.random.default_rng(0).random((10, 100, 85)), 3) > 0.5
    _, alone = answer(http, current)
    entries, same = answer(http, current | files(np.float32(blobs), "1.2"), prior="1.2")
    assert (entries[0]["prior"], entries[0]["drew_on"]) == ("not_matched", ["neighbours"])
    assert np.array_equal(pixels(same), pixels(alone))
    assert same[0].SOPInstanceUID == alone[0].SOPInstanceUID


def test_another_patients_exam_and_our_own_result_are_refused_as_priors(http, exams):
    current, other = files(noisy(exams[0]), "1.1"), files(exams[1], "1.2", PatientID="OTHER")
    result = http.post("/v1/denoise", content=dicom(SeriesInstanceUID="1.3")).content
    for more, name, code in [
        (other, "1.2", "prior_other_patient"),
        ({"result": result}, parsed(result).SeriesInstanceUID, "prior_unusable"),
        ({}, "1.1", "prior_unusable"),
        ({}, "1.9", "prior_unusable"),
    ]:
        body = zipped(current | more)
        assert http.post("/v1/denoise", content=body, params={"prior": name}).json()["code"] == code


def test_auto_finds_the_subjects_own_slices_in_the_library_and_only_when_asked(http):
    clean = brain(88, SHAPE)
    source = dicom(noisy(clean, 0.1), "ANNA")

    def run(**query):
        response = http.post("/v1/denoise", content=source, params=query)
        return response.headers, parsed(response.content).pixel_array / 1000

    headers, alone = run(prior="auto")
    assert headers["X-CSTD-Prior"] == "not_found"
    for level in (60, 88, 110):
        http.post("/v1/references", content=dicom(moved(brain(level, SHAPE), by=(3, 2)), "ANNA"))
    headers, unasked = run()
    assert (headers["X-CSTD-Reference"], "X-CSTD-Prior" in headers) == ("none", False)
    assert np.array_equal(unasked, alone)
    headers, helped = run(prior="auto")
    assert headers["X-CSTD-Prior"] == "used"
    assert gain(helped, alone, clean) > 2
    headers, _ = run(prior="auto", subject="someone else")
    assert (headers["X-CSTD-Prior"], headers["X-CSTD-Retrieval"]) == ("not_found", "used")
