"""The simulated scanner, and the examples that are made with it."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cstd.simulation.sampler import Sampler
from cstd.simulation.scanner import Protocol, acquire, simulate
from cstd.training.crops import Slices, View
from cstd.training.examples import _evident_floor, _with_rest_of_floor
from cstd_denoising.network.noise import Noise
from scans import brain, error


def even(value):
    return np.full((160, 160), value, np.float32)


@given(
    st.sampled_from([0, 1, 2, 4, 8, 32]), st.floats(0.5, 1), st.floats(0, 0.9), st.floats(0, 0.9)
)
def test_the_scanner_makes_the_noise_that_it_reports(coils, band, taper, g_factor):
    protocol = Protocol(0.05, coils, row_band=band, taper=taper, g_factor=g_factor)
    tissue = acquire(torch.tensor(even(50))[None, None], protocol, Sampler(1, 0))
    noise = ((tissue.noisy - tissue.signal) / tissue.level)[0, 0]
    assert noise.std() == pytest.approx(1, rel=0.04)
    assert (noise[1:] * noise[:-1]).mean() == pytest.approx(
        tissue.correlation[0, 0].item(), abs=0.06
    )
    air = simulate(even(0), protocol)
    assert error(air.noisy / air.level, 0) == pytest.approx(air.floor or 1, rel=0.04)


def test_each_example_of_a_batch_gets_its_own_protocol():
    sigma, coils = torch.tensor([[0.02, 0.1, 0.05], [1, 0, 8]])[..., None, None, None]
    scan = acquire(torch.zeros(3, 2, 96, 96), Protocol(sigma, coils), Sampler(3, 0))
    spread = scan.noisy.square().mean((1, 2, 3)).sqrt()
    assert spread.tolist() == pytest.approx([0.02 * 2**0.5, 0.1, 0.05 * 4], rel=0.02)


@given(st.sampled_from([1, 2, 4]), st.floats(0, 4))
def test_a_target_that_keeps_the_floor_is_the_mean_magnitude(coils, signal):
    scan = simulate(even(signal), Protocol(1, coils))
    true, noise = torch.tensor(signal), Noise(torch.tensor(1), torch.tensor(scan.floor), None)
    kept, removed = (_with_rest_of_floor(true, noise, f) for f in (torch.tensor(0), noise.floor))
    assert kept == pytest.approx(scan.noisy.mean(), rel=0.012)
    assert removed == pytest.approx(signal, abs=1e-3)


def test_only_air_in_view_is_evidence_of_many_coils():
    signal, kept = torch.ones(3, 1, 32, 32), torch.ones(3, 1, 32, 32, dtype=bool)
    signal[1:, :, :8], kept[2, :, :8] = 0, False
    noise = Noise(torch.tensor(0.05), torch.full((3, 1, 1, 1), 4.0), None)
    assert _evident_floor(signal, noise, kept).flatten().tolist() == pytest.approx(
        [2**0.5, 4, 2**0.5]
    )


@given(st.floats(0.25, 2.2), st.floats(0, 1))
def test_a_crop_keeps_the_brightness_at_any_zoom_and_is_exact_at_1(zoom, place):
    image = (200 * brain(shape=(70, 50))).astype("u1")
    slices = Slices([np.full((30, 45), 90, "u1"), image], torch.device("cpu"))
    zooms, no = torch.tensor([zoom, 1]).view(2, 1, 1, 1), torch.zeros(2, 2, 1, 1, dtype=bool)
    view = View(32, no + place, zooms, no + 1.0, no, no[:, :1])
    flat, plain = slices.crops(torch.tensor([[0], [1]]), view)[:, 0].numpy()
    top, left = (int(np.float32(place) * np.float32(side - 32)) for side in image.shape)
    assert flat == pytest.approx(90, abs=0.01)
    assert plain == pytest.approx(image[top : top + 32, left : left + 32], abs=0.01)
