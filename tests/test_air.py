"""The network is spared the air, and nothing that shows there is lost."""

import numpy as np
import pytest
import torch

import cstd
from cstd.simulation.scanner import Protocol, simulate
from cstd_denoising.inference import air
from cstd_denoising.network.noise import Noise
from scans import brain, error, noisy

HEAD = np.pad(brain(88, (176, 144)), 56)
IN_HEAD, FAR = HEAD > 0.15, np.s_[:32]


def sizes_run(image, sigma, coils=1):
    seen, source = [], torch.tensor(image)[None, None]
    floor = torch.full((1, 1, 1, 1), (2 * coils) ** 0.5)
    noise = Noise(torch.full_like(source, sigma), floor, torch.zeros(1, 2, 1, 1))
    air.around_bodies(lambda x, *_: seen.append(x.numel()) or x, source, noise, None)
    return seen


def test_only_the_box_around_the_body_is_run_unless_noise_could_hide_tissue():
    assert sizes_run(noisy(HEAD, 0.08), 0.08)[0] < HEAD.size / 2
    assert sizes_run(noisy(HEAD, 0.25), 0.25) == [HEAD.size]
    many_coils = simulate(HEAD, Protocol(0.08, coils=8)).noisy
    assert sizes_run(many_coils, 0.08, coils=8) == [HEAD.size]


def test_the_result_is_as_good_in_the_body_and_as_bright_in_the_air(monkeypatch):
    sources = [noisy(HEAD, 0.08, seed) for seed in range(6)]
    spared = np.dstack([*map(cstd.denoise, sources)])
    monkeypatch.setattr(air, "SMALLEST_SLICE", np.inf)
    whole = np.dstack([*map(cstd.denoise, sources)])
    assert not np.array_equal(spared, whole)
    truth = HEAD[IN_HEAD, None]
    assert error(spared[IN_HEAD], truth) < 1.003 * error(whole[IN_HEAD], truth)
    assert spared[FAR].mean() == pytest.approx(whole[FAR].mean(), abs=0.01)
    assert spared[FAR].std() < 0.01


@pytest.mark.parametrize(("side", "brightness"), [(2, 0.8), (5, 0.3), (20, 0.16)])
def test_a_marker_far_from_the_body_is_kept(side, brightness):
    marker, clean = np.s_[14 : 14 + side, 14 : 14 + side], HEAD.copy()
    clean[marker] = brightness
    assert cstd.denoise(noisy(clean, 0.08))[marker].mean() > 0.75 * brightness
