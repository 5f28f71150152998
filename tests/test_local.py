"""cstd.denoise: one call, in this process."""

import subprocess
import sys

import nibabel
import numpy as np
import pytest

import cstd
from cstd_shared.errors import InvalidInput, PassedOver
from scans import brain, error, noisy

CLEAN = np.stack([brain(level, (64, 56)).T for level in range(84, 91)], -1)
NOISY = noisy(CLEAN)


def test_it_gives_what_the_service_gives(client):
    image = nibabel.Nifti1Image(NOISY, np.diag([2, 2, 1, 1]))
    served = client.denoise(image.to_bytes(), cstd.Options(strength=0.7, floor="keep")).content
    local = cstd.denoise(NOISY, (2, 2, 1), strength=0.7, floor="keep")
    assert error(local, nibabel.Nifti1Image.from_bytes(served).get_fdata()) < 3e-4
    assert error(local, NOISY) > 0.03


def test_slices_draw_on_each_other_only_with_a_voxel_size():
    alone, together = cstd.denoise(NOISY), cstd.denoise(NOISY, 1)
    assert error(together, CLEAN) < 0.85 * error(alone, CLEAN) < 0.55 * error(NOISY, CLEAN)
    assert error(alone, cstd.denoise(NOISY, 1, neighbours=False)) < 3e-4


@pytest.mark.parametrize("dtype", ["u1", "i2", ">u2", "i8", "f2", "f4", "f8"])
@pytest.mark.parametrize("index", [np.s_[..., 3], np.s_[::-1, :, :2]])
def test_an_array_comes_back_in_its_shape_and_type_and_is_left_as_it_is(dtype, index):
    source = (150 * NOISY).astype(dtype)[index]
    before, result = source.copy(), cstd.denoise(source)
    assert (result.shape, result.dtype) == (source.shape, source.dtype)
    assert error(result / 150, CLEAN[index]) < 0.7 * error(NOISY[index], CLEAN[index])
    assert np.array_equal(source, before)


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image, nibabel.MGHImage])
def test_an_image_comes_back_as_one_of_its_kind(kind):
    image = kind(NOISY, np.diag([-2.0, 2, 1, 1]))
    result = cstd.denoise(image)
    assert type(result) is kind
    assert np.array_equal(result.affine, image.affine)
    assert error(result.get_fdata(), CLEAN) < 0.55 * error(NOISY, CLEAN)


def test_sigma_and_the_noise_map_are_in_the_values_that_the_caller_sees():
    stored = nibabel.Nifti1Image(NOISY, np.eye(4), dtype="i2").to_bytes()
    scaled = nibabel.Nifti1Image.from_bytes(stored)
    assert scaled.dataobj.slope < 1e-3
    assert cstd.denoise(scaled, output="noise").get_fdata().mean() == pytest.approx(0.08, rel=0.15)
    told = cstd.denoise(scaled, sigma=0.08).get_fdata()
    assert error(told, CLEAN) < 0.55 * error(NOISY, CLEAN)


def test_a_guide_is_given_as_an_image():
    alone, guided = cstd.denoise(NOISY), cstd.denoise(NOISY, guide=CLEAN**2)
    assert error(guided, CLEAN) < 0.9 * error(alone, CLEAN)


@pytest.mark.parametrize(
    ("array", "options", "kind", "code"),
    [
        (NOISY, {"strength": 2}, InvalidInput, "invalid_request"),
        (NOISY, {"strenght": 1}, InvalidInput, "invalid_request"),
        (NOISY, {"voxel_size": (1, 0, 1)}, InvalidInput, "invalid_request"),
        (NOISY, {"reference": "0" * 16}, InvalidInput, "invalid_request"),
        (NOISY[:8, :8], {}, InvalidInput, "too_small"),
        (NOISY[0, 0], {}, InvalidInput, "not_an_image"),
        (NOISY + 0j, {}, PassedOver, "not_magnitude"),
    ],
)
def test_its_errors_are_the_services(array, options, kind, code):
    with pytest.raises(kind) as raised:
        cstd.denoise(array, **options)
    assert raised.value.code == code


def test_it_loads_the_model_once_needs_no_download_and_leaves_the_process_alone(tmp_path):
    script = """
import concurrent.futures, gc, signal, sys
import cstd
assert "torch" not in sys.modules
import numpy, torch
from cstd_denoising import runtime
from cstd_denoising.network import weights

def settings():
    with concurrent.futures.ThreadPoolExecutor(1) as later:
        threads = torch.get_num_threads(), later.submit(torch.get_num_threads).result()
    flags = torch.is_grad_enabled(), torch.backends.cudnn.deterministic, gc.isenabled()
    return threads, flags, [*map(signal.getsignal, (2, 15))], torch.get_rng_state().tolist()

loads, load = [], weights.load
weights.load = lambda path: loads.append(path) or load(path)
runtime.ctypes = None
torch.set_num_threads(3)
before, volume = settings(), numpy.random.default_rng(0).rayleigh(size=(256, 256, 5))
assert cstd.denoise(volume).std() < volume.std() / 2
cstd.denoise(volume[..., 0])
assert (settings(), len(loads)) == (before, 1)
assert not {"huggingface_hub", "faiss"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)
