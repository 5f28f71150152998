"""No harm, however the scan was saved, and the check of each result against its source."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

import cstd
from cstd.evaluation.methods import Network
from cstd.simulation.scanner import Protocol, simulate
from cstd_denoising.imaging.masks import body_mask, cut_out
from cstd_denoising.inference.checks import checked
from cstd_denoising.network.noise import Noise
from cstd_denoising.network.weights import SHIPPED
from scans import brain, dicom, error, noisy, noisy_slices, parsed

CLEAN = brain(88, (160, 140))
INSIDE, MIDDLE = ndimage.binary_erosion(body_mask(CLEAN), iterations=5), np.s_[52:108, 46:94]
WAYS = {
    "stripped": lambda x: cstd.denoise(x * INSIDE),
    "NaN outside": lambda x: cstd.denoise(np.where(INSIDE, x, np.nan)),
    "a filler outside": lambda x: cstd.denoise(np.where(INSIDE, x, -1000)),
    "z-scored": lambda x: cstd.denoise((x - 0.3) / 0.35) * 0.35 + 0.3,
    "z-scored in its mask": lambda x: cstd.denoise(INSIDE * (x - 0.75) / 0.2) * 0.2 + 0.75,
    "stripped, then z-scored": lambda x: cstd.denoise((INSIDE * x - 0.75) / 0.2) * 0.2 + 0.75,
    "cropped": lambda x: np.pad(cstd.denoise(x[MIDDLE]), ((52, 52), (46, 46))),
    "sigma 40% too high": lambda x: cstd.denoise(x, sigma=1.4 * 0.05),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_head_comes_back_as_bright_and_as_right_however_it_was_saved(way):
    image, truth = noisy(CLEAN, 0.05), CLEAN[MIDDLE]
    result, whole = WAYS[way](image)[MIDDLE], cstd.denoise(image)[MIDDLE]
    assert result.mean() == pytest.approx(truth.mean(), rel=0.015)
    assert error(result, truth) < 1.2 * error(whole, truth)


@pytest.mark.parametrize("outside", [0, np.nan, -1000])
def test_what_was_cut_out_stays_as_it_was(outside):
    source = np.where(INSIDE, noisy(CLEAN) - 0.7, outside)
    assert np.array_equal(cstd.denoise(source)[~INSIDE], source[~INSIDE], equal_nan=True)


@given(st.integers(0, 10**6), st.floats(0.02, 0.98))
def test_only_blocks_of_zeros_count_as_cut_out(seed, share):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).random((30, 25)), 2)
    zeros = field < np.quantile(field, share)
    expected = ndimage.maximum_filter(ndimage.minimum_filter(zeros, 5), 5)
    assert np.array_equal(cut_out(np.float32(~zeros)), expected)


@pytest.mark.parametrize("radius", [40, 200])
@pytest.mark.parametrize(("sigma", "told"), [(0.02, None), (0.1, None), (0.1, 0.14), (0.2, None)])
def test_an_even_object_keeps_its_brightness_with_or_without_air(radius, sigma, told):
    disc = np.hypot(*np.mgrid[-48:48, -48:48]) < radius
    result = cstd.denoise(noisy(disc, sigma), sigma=told)[28:68, 28:68]
    assert result.mean() == pytest.approx(1, abs=0.015)
    assert result.std() < sigma / 3


@pytest.mark.parametrize("coils", [1, 4])
def test_the_floor_is_taken_out_unless_it_is_to_be_kept(coils):
    source, air = simulate(CLEAN, Protocol(0.08, coils)).noisy, ~body_mask(CLEAN)
    removed, kept = (cstd.denoise(source, floor=floor) for floor in ("auto", "keep"))
    assert removed[air].mean() < 0.25 * source[air].mean()
    assert removed[INSIDE].mean() == pytest.approx(CLEAN[INSIDE].mean(), rel=0.01)
    assert kept[air].mean() == pytest.approx(source[air].mean(), rel=0.03)
    assert kept[INSIDE].mean() == pytest.approx(source[INSIDE].mean(), rel=0.005)
    assert kept[air].std() < source[air].std() / 3


@pytest.mark.parametrize("sigma", [0.01, 0.03])
def test_coarse_voxels_are_not_taken_for_noise(data, sigma):
    slices = [Image.open(path) for path in sorted(data.glob("ixi/val/*/T2_1.png"))[:6]]
    clean = np.dstack([s.convert("F").resize((64, 64), Image.Resampling.LANCZOS) for s in slices])
    clean = (clean / np.percentile(clean, 99.5, (0, 1))).clip(0)
    source, tissue = noisy(clean, sigma), clean > 0.15
    assert cstd.denoise(source, output="noise")[tissue].mean() == pytest.approx(sigma, rel=0.25)
    assert error(cstd.denoise(source)[tissue], clean[tissue]) < 1.005 * sigma


@pytest.fixture(scope="module")
def engine():
    return Network.load(SHIPPED).engine


def test_slices_among_empty_ones_and_slices_scaled_one_by_one_get_their_own_sigma(engine):
    slices, gains = noisy_slices(5), (1, 0.7, 1.6, 1, 0.6)
    empty = [np.zeros_like(slices[0])] * 3
    sigmas = [e.sigma for e in engine.estimate([*empty, *slices[:2], *empty])]
    assert sigmas == pytest.approx([0, 0, 0, 0.08, 0.08, 0, 0, 0], rel=0.12)
    scaled = engine.estimate(image * gain for image, gain in zip(slices, gains, strict=True))
    assert [e.sigma for e in scaled] == pytest.approx(0.08 * np.array(gains), rel=0.12)


def check(result):
    source, result = (torch.tensor(x)[None, None, :160, :128] for x in (noisy(CLEAN, 0.03), result))
    noise = Noise(
        torch.full_like(source, 0.03), torch.full((1, 1, 1, 1), 2**0.5), torch.zeros(1, 2, 1, 1)
    )
    kept, [figures] = checked(source, result, noise)
    return kept[0, 0].numpy(), figures


def test_the_check_leaves_a_perfect_result_alone():
    kept, figures = check(CLEAN)
    assert np.array_equal(kept, CLEAN[:, :128])
    assert (figures.held_back, figures.residual) == (0, pytest.approx(1, abs=0.03))
    assert figures.shift == pytest.approx(0, abs=0.2)


@pytest.mark.parametrize("harmed", [0.88 * CLEAN, ndimage.gaussian_filter(CLEAN, 3)])
def test_the_check_holds_back_where_more_than_noise_was_removed(harmed):
    kept, figures = check(harmed)
    assert error(kept[MIDDLE], CLEAN[MIDDLE]) < 0.6 * error(harmed[MIDDLE], CLEAN[MIDDLE])
    assert figures.held_back_share > 0.5


def test_the_headers_give_the_shift_and_the_residual_that_the_files_show(http):
    source = dicom(noisy(CLEAN, 0.12))
    answer = http.post("/v1/denoise?strength=0.5", content=source)
    before, after = (
        parsed(content).pixel_array.astype(float) for content in (source, answer.content)
    )
    tissue, sigma = CLEAN > 0.17, float(answer.headers["X-CSTD-Sigma"])
    shift = 100 * (after[tissue].mean() / before[tissue].mean() - 1)
    assert shift < -0.3
    assert float(answer.headers["X-CSTD-Shift"]) == pytest.approx(shift, abs=0.15)
    residual = error(after[tissue], before[tissue]) / sigma
    assert float(answer.headers["X-CSTD-Residual"]) == pytest.approx(residual, abs=0.03)
