"""The network is spared the air, and nothing that shows there is lost."""

import numpy as np
import pytest
import torch

import cstd
from cstd_denoising.inference import air
from cstd_denoising.network.noise import Noise
from scans import brain, error, noisy

HEAD = np.pad(brain(88, (176, 144)), 56)
IN_HEAD, FAR = HEAD > 0.15, np.s_[:32]


def sizes_run(image, sigma):
    seen, source = [], torch.tensor(image)[None, None]
    floor = torch.full((1, 1, 1, 1), 2**0.5)
    noise = Noise(torch.full_like(source, sigma), floor, torch.zeros(1, 2, 1, 1))
    air.around_bodies(lambda x, *_: seen.append(x.numel()) or x, source, noise, None)
    return seen


def test_only_the_box_around_the_body_is_run_unless_noise_could_hide_tissue():
    assert sizes_run(noisy(HEAD, 0.08), 0.08)[0] < HEAD.size / 2
    assert sizes_run(noisy(HEAD, 0.25), 0.25) == [HEAD.size]


def test_the_result_is_as_good_in_the_body_and_as_bright_in_the_air(monkeypatch):
    source = noisy(HEAD, 0.08)
    spared = cstd.denoise(source)
    monkeypatch.setattr(air, "SMALLEST_SLICE", np.inf)
    whole = cstd.denoise(source)
    assert not np.array_equal(spared, whole)
    assert error(spared[IN_HEAD], HEAD[IN_HEAD]) < 1.003 * error(whole[IN_HEAD], HEAD[IN_HEAD])
    assert spared[FAR].mean() == pytest.approx(whole[FAR].mean(), abs=0.01)
    assert spared[FAR].std() < 0.01


@pytest.mark.parametrize(("side", "brightness"), [(2, 0.8), (5, 0.3), (20, 0.16)])
def test_a_marker_far_from_the_body_is_kept(side, brightness):
    marker, clean = np.s_[14 : 14 + side, 14 : 14 + side], HEAD.copy()
    clean[marker] = brightness
    assert cstd.denoise(noisy(clean, 0.08))[marker].mean() > 0.75 * brightness
