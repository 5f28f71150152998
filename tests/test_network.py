import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torchvision.models import vgg16

from cstd_denoising.engine import Engine, Sources
from cstd_denoising.network import matcher, weights
from cstd_denoising.network.cstd import Cstd
from cstd_denoising.network.denoiser import References
from cstd_denoising.network.extractor import VggExtractor, imagenet_input
from cstd_denoising.network.fusion import Fusion
from cstd_denoising.network.presets import PRESETS
from cstd_shared.errors import InvalidInput
from scans import brain, error, noisy

sides = st.integers(2, 7)


def naive_match(query, keys, patch):
    def unit(x):
        return F.normalize(F.unfold(x, patch, padding=patch // 2), dim=1)

    every_key = torch.cat([unit(key) for key in keys.unbind(1)], 2)
    return (every_key.mT @ unit(query)).max(1)


def naive_transfer(value, index, scale):
    window = {"kernel_size": 3 * scale, "stride": scale, "padding": scale}
    patches = torch.cat([F.unfold(v, **window) for v in value.unbind(1)], 2)
    chosen = patches.take_along_dim(index.flatten(1)[:, None], 2)
    return F.fold(chosen, [side * scale for side in index.shape[1:]], **window) / 9


@given(sides, sides, sides, sides, st.integers(1, 3), st.sampled_from([1, 3]))
def test_matching_and_transfer_equal_the_unfolded_version(h, w, rows, columns, count, patch):
    torch.manual_seed(0)
    query, keys = torch.randn(2, 5, h, w), torch.randn(2, count, 5, rows, columns)
    values = [torch.randn(2, count, 3, s * rows, s * columns) for s in (4, 2, 1)]
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(matcher, "SCORES_AT_ONCE", 200)
        index, attention = matcher.match(query, keys, patch)
    best, where = naive_match(query, keys, patch)
    assert torch.equal(index.flatten(1), where)
    torch.testing.assert_close(attention.flatten(1), best)
    for texture, value, scale in zip(
        matcher.transfer(values, index), values, (4, 2, 1), strict=True
    ):
        torch.testing.assert_close(texture, naive_transfer(value, index, scale))


def test_fusion_is_the_papers_equation():
    torch.manual_seed(0)
    fusion = Fusion(8, 4, kernel=3, tile=6)
    torch.nn.init.normal_(fusion.conv.weight)
    f, t, s = torch.randn(2, 8, 6, 12), torch.randn(2, 4, 6, 12), torch.rand(2, 1, 3, 6)
    weighted = F.conv2d(torch.cat([f, t], 1), fusion.conv.weight, padding=1)
    weighted = weighted * s.repeat_interleave(2, 2).repeat_interleave(2, 3)
    tiles = [x * fusion.excite.gate(x.mean((2, 3), keepdim=True)) for x in weighted.split(6, 3)]
    torch.testing.assert_close(fusion(f, t, s), torch.cat(tiles, 3) + f)
    assert torch.equal(fusion(f, t, 0 * s), f)


def test_the_papers_extractor_is_vgg_as_far_as_relu3_1():
    with torch.device("meta"):
        layers = vgg16().features[:12]
    layers.to_empty(device="cpu")
    extractor, image = VggExtractor(PRESETS["paper"].textures), torch.rand(1, 1, 16, 16)
    layers.load_state_dict(extractor.features.state_dict())
    for texture, end in zip(extractor(image), (2, 7, 12), strict=True):
        torch.testing.assert_close(texture, layers[:end](imagenet_input(image)))


@pytest.mark.parametrize("preset", PRESETS)
def test_query_key_and_value_come_from_input_noisy_reference_and_clean_reference(preset):
    torch.manual_seed(0)
    model, image, other = Cstd(PRESETS[preset]), *torch.rand(2, 1, 1, 32, 32)
    textures = model.textures(image, References(clean=other[None], noisy=image[None]))
    torch.testing.assert_close(textures.attention, torch.ones(1, 1, 8, 8))
    for texture, value, s in zip(
        textures.transferred, model.extractor(other), (4, 2, 1), strict=True
    ):
        torch.testing.assert_close(texture[..., s:-s, s:-s], value[..., s:-s, s:-s])


def run(device, image, sources):
    engine = Engine(weights.load(weights.SHIPPED)[0], torch.device(device))
    return engine.denoise(image, engine.estimate([image])[0], sources)


@pytest.mark.parametrize("shape", [(32, 32), (33, 47), (181, 217), (64, 509), (1024, 1024)])
def test_any_size_is_denoised(shape):
    clean = brain(shape=shape)
    image = noisy(clean)
    result = run("cpu", image, Sources([brain(70, (101, 75)), brain(100, (400, 380))]))
    assert error(result, clean) < 0.8 * error(image, clean)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_cuda_agrees_with_the_cpu():
    image = noisy(brain())
    sources = Sources([brain(70)], [(noisy(brain(87), seed=1), 1.0), None], brain())
    assert error(run("cuda", image, sources), run("cpu", image, sources)) < 1e-3
    assert np.array_equal(run("cuda", image, sources), run("cuda", image, sources))


def test_other_files_are_refused_as_weights(tmp_path):
    weights.save(Cstd(PRESETS["default"]), "dncnn", tmp_path / "baseline", {})
    (tmp_path / "text").write_text("not weights")
    for name in ("baseline", "text", "missing"):
        with pytest.raises(InvalidInput, match=name):
            weights.load(tmp_path / name)
