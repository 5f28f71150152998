import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.recfunctions import repack_fields
from safetensors.torch import load_file, save_file
from scipy import ndimage

from cstd.evaluation.methods import Network
from cstd.simulation.sampler import Sampler
from cstd.training import loop
from cstd.training.examples import Examples, Kind
from cstd.training.pack import Pack
from cstd.training.prepare import CleanStack, prepare
from cstd.training.recipes import RECIPES
from cstd.training.step import gradients
from cstd.training.stock import Stock
from cstd_denoising.inference.batches import Task
from cstd_denoising.network import weights
from cstd_shared.errors import Conflict, InvalidInput
from scans import brain, error, noisy, png

SHAPE = (150, 140)


def embed(images):
    vectors = np.stack([np.resize(image[::8, ::8], 256) for image in images])
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def stacks(subjects):
    for n in range(subjects):
        t1 = np.stack([brain(level, SHAPE) for level in range(60 + 9 * n, 64 + 9 * n)])
        for contrast in (t1, (t1 > 0.05) * (1.3 - t1)):
            yield CleanStack(str(n), "", contrast.astype(np.float32), np.eye(4))


@pytest.fixture(autouse=True)
def quick_validation(monkeypatch):
    monkeypatch.setattr(loop, "VALIDATION_SIZE", 2)


@pytest.fixture(scope="module")
def pack():
    return prepare(stacks(5), embed)


def test_references_come_from_other_training_subjects_and_guides_from_the_same(pack):
    slices = pack.slices
    assert 0 < slices["held_out"].sum() < len(slices)
    assert not set(slices["subject"][slices["held_out"]]) & set(
        slices["subject"][~slices["held_out"]]
    )
    assert (slices["subject"][slices["references"]] != slices["subject"][:, None]).all()
    assert not slices["held_out"][slices["references"]].any()
    assert np.array_equal(slices["guides"][:, 0], np.arange(len(slices)) ^ 4)


def test_a_pack_keeps_to_its_size_and_needs_subjects(tmp_path):
    small = prepare(stacks(6), embed, megabytes=0.3)
    small.save(tmp_path / "pack.npz")
    assert 0.2e6 < (tmp_path / "pack.npz").stat().st_size < 0.3e6
    assert all(map(np.array_equal, Pack.load(tmp_path / "pack.npz").images, small.images))
    with pytest.raises(InvalidInput, match="3 subjects"):
        prepare(stacks(2), embed)


def test_a_pack_of_format_1_opens_whole(pack, tmp_path):
    fields = [name for name in pack.slices.dtype.names if name != "prior"]
    Pack(pack.images, repack_fields(pack.slices[fields])).save(tmp_path / "pack.npz")
    opened = Pack.load(tmp_path / "pack.npz")
    assert np.array_equal(opened.slices, pack.slices)
    assert all(map(np.array_equal, opened.images, pack.images))


@pytest.fixture(scope="module")
def rich_pack():
    """One subject has two exams, of which the second is turned and moved."""
    first = np.stack([brain(level, (64, 56)) for level in range(60, 108, 3)])
    second = (
        ndimage.shift(ndimage.rotate(first, 5, (1, 2), reshape=False), (0, 3, -2)).clip(0) ** 1.5
    )
    exams = [
        CleanStack("twice", "", e, np.diag([3.5, 3.5, 3, 1])) for e in (first, noisy(second, 0.04))
    ]
    return prepare([*stacks(3), *exams], embed)


def test_a_second_exam_is_laid_over_the_first_and_is_no_target_itself(rich_pack):
    priors = rich_pack.slices["prior"]
    assert (priors >= 0).sum() >= 24
    for n in np.flatnonzero(priors >= 0):
        assert (
            np.corrcoef(rich_pack.images[n].ravel(), rich_pack.images[priors[n]].ravel())[0, 1]
            > 0.95
        )
    examples = Examples(rich_pack, torch.device("cpu"), held_out=False, seed=0)
    assert not examples.chances["alone"].diff()[priors[priors >= 0] - 1].any()


@pytest.fixture(scope="module")
def examples(rich_pack):
    return Examples(rich_pack, torch.device("cpu"), held_out=False, seed=0)


@given(st.sampled_from(get_args(Kind)), st.integers(0, 10**6))
def test_every_batch_is_finite_and_repeatable(examples, kind, seed):
    batch, again = (examples.draw(kind, Sampler(3, seed), 48) for _ in range(2))
    parts = (
        *batch[:4],
        *batch.evident,
        *batch.told,
        *(batch.aligned or ()),
        *(batch.overlay or ()),
    )
    assert all(tensor.isfinite().all() for tensor in parts)
    assert torch.equal(batch.noisy, again.noisy)


@pytest.mark.parametrize(
    ("lesson", "taught", "spared"),
    [
        ("alone", "unet.middle.", "first_aligned."),
        ("neighbours", "unet.aligned.", "estimator."),
        ("guide", "first_aligned.", "second_pass."),
        ("estimator", "estimator.", "unet."),
        ("twin", "second_pass.extractor.", "unet."),
        ("resliced", "second_pass.fusion.", "first."),
        ("prior", "second_pass.unet.", "unet."),
    ],
)
def test_each_lesson_teaches_its_own_part(examples, lesson, taught, spared):
    model = weights.load(weights.SHIPPED)[0]
    found = gradients(model, RECIPES["default"], Stock(examples, 2), lesson, seed=0)
    moved = [name for name, p in model.named_parameters() if p in found and found[p].any()]
    assert any(name.startswith(taught) for name in moved)
    assert not any(name.startswith(spared) for name in moved)


def test_a_stock_gives_out_each_example_once(examples):
    whole, stock = examples.draw("both", Sampler(6, 5)), Stock(examples, 2, at_once=3)
    first, last, middle = (stock.take("both", seed) for seed in (5, 6, 7))
    for field in (lambda b: b.noisy, lambda b: b.told.floor, lambda b: b.aligned.guide):
        assert torch.equal(torch.cat([*map(field, (first, middle, last))]), field(whole))
    assert torch.equal(stock.take("both", 5).noisy, first.noisy)


@pytest.mark.parametrize("name", RECIPES)
def test_each_model_takes_a_step_and_loads(pack, tmp_path, name):
    [progress] = loop.train(pack, name, tmp_path, minutes=1e-6)
    assert progress.steps == 1
    image = noisy(brain())
    assert error(Network.load(tmp_path / loop.WEIGHTS)(image), image) < 0.05
    with pytest.raises(Conflict, match=name):
        next(loop.train(pack, "dncnn" if name == "default" else "default", tmp_path, 1))


def test_an_estimator_that_comes_alone_is_held_fixed(pack, tmp_path, monkeypatch):
    lessons = {"estimator": 0.999, "alone": 0.001}
    monkeypatch.setitem(RECIPES, "default", replace(RECIPES["default"], lessons=lessons))
    given = {k: v for k, v in load_file(weights.SHIPPED).items() if k.startswith("estimator.")}
    save_file(given, tmp_path / "estimator")
    list(loop.train(pack, "default", tmp_path, 1e-6, tmp_path / "estimator"))
    trained = load_file(tmp_path / loop.WEIGHTS)
    assert all(torch.equal(trained[key], tensor) for key, tensor in given.items())
    assert trained["unet.last.weight"].any()


def test_training_learns(pack, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "WARM_UP_STEPS", 5)
    monkeypatch.setitem(
        RECIPES, "default", replace(RECIPES["default"], lessons={"alone": 1}, batch=2)
    )
    run = loop.train(pack, "default", tmp_path, minutes=60)
    assert [next(run).steps for _ in range(60)] == list(range(1, 61))
    engine, clean = Network.load(tmp_path / loop.WEIGHTS).engine, brain(110, SHAPE)
    image = noisy(clean, 0.1)
    told = replace(engine.estimate([image])[0].told(0.1), floor=2**0.5, correlation=(0, 0))
    [(_, denoised)] = engine.denoise([Task(image, told)])
    assert error(denoised.pixels, clean) < 0.6 * error(image, clean)


def test_the_command_trains_on_a_folder_stops_and_resumes(tmp_path):
    for n in range(4):
        (tmp_path / f"data/{n}").mkdir(parents=True)
        (tmp_path / f"data/{n}/t1.png").write_bytes(png((brain(70 + n, SHAPE) * 200).astype("u1")))
    (tmp_path / "data/0/grainy.png").write_bytes(png((noisy(brain(), 0.1) * 150).astype("u1")))
    command = [
        Path(sys.executable).with_name("cstd"),
        "train",
        "data",
        "--start-from",
        weights.SHIPPED,
    ]
    states = []
    for minutes in ("0.005", "0.08"):
        run = subprocess.run(
            [*command, "--minutes", minutes], cwd=tmp_path, capture_output=True, check=True
        )
        assert b"held-out PSNR" in run.stdout
        if not states:
            assert re.findall(rb"Left out 1 slices of '(.*)'", run.stderr) == [b"data/0/grainy.png"]
        states.append(torch.load(tmp_path / "runs/default/checkpoint.pt"))
    updates = [sum(s["step"] for s in state["optimisers"][1]["state"].values()) for state in states]
    assert 0 < states[0]["step"] < states[1]["step"]
    assert 0 < updates[0] < updates[1]
    assert weights.load(tmp_path / "runs/default/weights.safetensors")[1].startswith(
        "cstd-default-"
    )


def test_a_resumed_run_goes_on_lowering_its_learning_rate(pack, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "WARM_UP_STEPS", 1)
    list(loop.train(pack, "default", tmp_path, minutes=1e-4))
    state = torch.load(tmp_path / loop.CHECKPOINT)
    torch.save(state | {"seconds": 600 - 1e-3}, tmp_path / loop.CHECKPOINT)
    list(loop.train(pack, "default", tmp_path, minutes=10))
    before, after = (
        [optimiser["param_groups"][0]["lr"] for optimiser in saved["optimisers"]]
        for saved in (state, torch.load(tmp_path / loop.CHECKPOINT))
    )
    assert max(after) < min(before) / 1000


def test_fine_tuning_on_a_cpu_takes_smaller_steps(pack, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "choose_device", lambda: torch.device("cpu"))
    rates = []
    for run, start in ((tmp_path / "anew", None), (tmp_path / "tuned", weights.SHIPPED)):
        list(loop.train(pack, "default", run, 1e-6, start))
        rates.append(torch.load(run / loop.CHECKPOINT)["optimisers"][0]["param_groups"][0]["lr"])
    assert rates[1] < rates[0] / 5
