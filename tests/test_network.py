import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from torch.nn import functional as F
from torchvision.models import vgg16

from cstd_denoising.inference import engine as engine_module
from cstd_denoising.inference import precision
from cstd_denoising.inference.batches import Neighbour, Task
from cstd_denoising.inference.engine import Engine
from cstd_denoising.network import matcher, weights
from cstd_denoising.network.blocks import Gated
from cstd_denoising.network.cstd import Cstd, References
from cstd_denoising.network.extractor import VggExtractor, imagenet_input
from cstd_denoising.network.fusion import Fusion
from cstd_denoising.network.planes import AlignedImages
from cstd_denoising.network.presets import PRESETS
from cstd_shared.errors import InvalidInput, Unavailable
from scans import brain, error, noisy, noisy_slices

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


@given(sides, sides, sides, sides, st.integers(1, 4), st.sampled_from([1, 3]))
def test_matching_and_transfer_equal_the_unfolded_version(h, w, rows, columns, count, patch):
    torch.manual_seed(0)
    query, keys = torch.randn(2, 5, h, w), torch.randn(2, count, 5, rows, columns)
    values = [torch.randn(2, count, 3, s * rows, s * columns) for s in (4, 2, 1)]
    with pytest.MonkeyPatch.context() as patched:
        patched.setitem(matcher.SCORES_AT_ONCE, "cpu", 200)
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


def test_query_key_and_value_come_from_input_noisy_reference_and_clean_reference():
    torch.manual_seed(0)
    model, image, other = Cstd(PRESETS["paper"]), *torch.rand(2, 1, 1, 32, 32)
    textures = model.textures(image, References(clean=other[None], noisy=image[None]))
    torch.testing.assert_close(textures.attention, torch.ones(1, 1, 8, 8))
    for texture, value, s in zip(
        textures.transferred, model.extractor(other), (4, 2, 1), strict=True
    ):
        torch.testing.assert_close(texture[..., s:-s, s:-s], value[..., s:-s, s:-s])


def shipped(device="cpu"):
    return Engine(weights.load(weights.SHIPPED)[0], torch.device(device))


def results(engine, tasks):
    return np.stack([denoised.pixels for _, denoised in engine.denoise(tasks)])


def mixed_tasks(engine):
    """With and without each kind of other image."""
    tasks = []
    for n, image in enumerate(noisy_slices(12)):
        sources = {"references": [brain(60 + n + 20 * (n % 2))] * (n > 3)}
        if n % 2:
            sources["neighbours"] = [Neighbour(noisy(brain(61 + n), seed=99), 1.0), *[None] * 5]
        if n % 3:
            sources["guide"] = brain(60 + n), engine.estimate([brain(60 + n)])[0]
        tasks.append(Task(image, engine.estimate([image])[0], **sources))
    return tasks


def test_a_slice_is_denoised_alike_alone_and_in_a_batch():
    engine = shipped()
    tasks = mixed_tasks(engine)
    for task, together in zip(tasks, results(engine, tasks), strict=True):
        assert error(together, results(engine, [task])[0]) < 3e-4


@pytest.mark.parametrize("bfloat16", [True, False])
def test_narrow_numbers_change_little(bfloat16, monkeypatch):
    monkeypatch.setattr(engine_module, "has_bfloat16", lambda _: bfloat16)
    narrow = shipped()
    monkeypatch.setattr(engine_module, "has_bfloat16", lambda _: False)
    monkeypatch.setattr(engine_module, "narrow", lambda *_, **__: None)
    full = shipped()
    tasks = mixed_tasks(full)
    assert 0 < error(results(narrow, tasks), results(full, tasks)) < 1e-3


@pytest.mark.parametrize("channels", [32, 64, 128])
def test_eight_bits_hold_the_most_extreme_weights_and_inputs(channels):
    block = Gated(channels).requires_grad_(False)
    block.around.weight[::2], block.around.weight[1::2] = 1, -1
    block.gate.weight[:], block.mix.weight[..., 0, 0] = 1, torch.eye(channels)
    even = torch.ones(1, channels, 8, 8)
    one_channel = torch.zeros_like(even).index_fill(1, torch.tensor(0), 1000)
    for x in (even, -even, one_channel, -one_channel):
        narrow = precision.EightBitGated(block)(x.clone(memory_format=torch.channels_last))
        torch.testing.assert_close(narrow, block(x), rtol=0.07, atol=0)


@pytest.mark.parametrize("room", [0, 3])
def test_a_batch_that_does_not_fit_is_split(room):
    engine, model = shipped(), weights.load(weights.SHIPPED)[0]

    def run_out(_, inputs):
        if len(inputs[0]) > room:
            raise torch.OutOfMemoryError

    model.register_forward_pre_hook(run_out)
    cramped, tasks = Engine(model, torch.device("cpu")), mixed_tasks(engine)
    if room:
        assert error(results(cramped, tasks), results(engine, tasks)) < 3e-4
    else:
        with pytest.raises(Unavailable, match="no room"):
            results(cramped, tasks)


@pytest.mark.parametrize("shape", [(32, 32), (33, 47), (181, 217), (64, 509), (1024, 1024)])
def test_any_size_is_denoised(shape):
    clean = brain(shape=shape)
    image = noisy(clean)
    engine, references = shipped(), [brain(70, (101, 75)), brain(100, (400, 380))]
    [result] = results(engine, [Task(image, engine.estimate([image])[0], references)])
    assert error(result, clean) < 0.8 * error(image, clean)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_cuda_agrees_with_the_cpu():
    cpu, cuda = shipped("cpu"), shipped("cuda")
    on_cuda = results(cuda, mixed_tasks(cuda))
    assert error(on_cuda, results(cpu, mixed_tasks(cpu))) < 1.5e-3
    assert np.array_equal(on_cuda, results(cuda, mixed_tasks(cuda)))


def as_format_3(model, name, path):
    """With the tensors, names and shapes of that format. The model loses what it could not hold."""
    narrower = ("first_aligned.weight", "unet.aligned.first.weight")
    for key in narrower:
        model.get_parameter(key).data[:, 14:] = 0
    tensors = {
        key.replace("aligned.", "own."): tensor[:, :14] if key in narrower else tensor
        for key, tensor in model.state_dict().items()
        if not key.startswith("second_pass.")
    }
    if name == "default":
        tensors["extractor.full.weight"] = torch.ones(4, 1, 3, 3)
        tensors["unet.fusions.0.conv.weight"] = torch.ones(8, 12, 1, 1)
    tensors = {key: tensor.contiguous() for key, tensor in tensors.items()}
    save_file(tensors, path, {"format": "3", "model": name})


@pytest.mark.parametrize("name", PRESETS)
def test_weights_of_format_3_compute_what_they_did_and_gain_the_second_pass(name, tmp_path):
    torch.manual_seed(0)
    old = Cstd(PRESETS[name])
    for parameter in old.parameters():
        torch.nn.init.normal_(parameter, std=0.02)
    as_format_3(old, name, tmp_path / "old")
    opened = weights.load(tmp_path / "old")[0]
    image, ones = torch.rand(1, 1, 32, 32), torch.ones(1, 6, 1, 1)
    aligned = AlignedImages(torch.rand(1, 6, 32, 32), ones, image.mT, ones[:, :1] / 20)
    noise, references = old.estimator(image).resized((32, 32)), References(*[image.mT[None]] * 2)
    before, after = (
        model.correct(image, noise, model.extractor and model.textures(image, references), aligned)
        for model in (old, opened)
    )
    torch.testing.assert_close(after, before)
    shipped_pass = weights.load(weights.SHIPPED)[0].second_pass
    torch.testing.assert_close(opened.second_pass.state_dict(), shipped_pass.state_dict())


def test_the_papers_preset_fuses_references_in_its_decoder():
    torch.manual_seed(0)
    model, image = Cstd(PRESETS["paper"]).eval(), noisy(brain(shape=(40, 36)))
    for layer in (model.unet.last, *(fusion.conv for fusion in model.unet.fusions)):
        layer.reset_parameters()
    engine = Engine(model, torch.device("cpu"))
    tasks = [Task(image, engine.estimate([image])[0], r) for r in ([], [brain(70, (48, 44))])]
    alone, helped = (result for _, result in engine.denoise(tasks))
    assert (alone.attention, helped.attention.shape) == (None, (10, 9))
    assert error(alone.pixels, helped.pixels) > 1e-4


def test_other_files_are_refused_as_weights(tmp_path):
    weights.save(Cstd(PRESETS["default"]), "dncnn", tmp_path / "baseline", {})
    (tmp_path / "text").write_text("not weights")
    for name in ("baseline", "text", "missing"):
        with pytest.raises(InvalidInput, match=name):
            weights.load(tmp_path / name)
