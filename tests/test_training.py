import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from cstd.evaluation.methods import Network
from cstd.simulation.scanner import Protocol, acquire
from cstd.training import loop
from cstd.training.examples import Batches
from cstd.training.pack import Pack
from cstd.training.prepare import CleanStack, prepare
from cstd.training.recipes import RECIPES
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


@given(st.integers(0, 10**6))
def test_every_batch_is_finite_and_repeatable(pack, number):
    batches = Batches(pack, 4, held_out=False, own=0.6, seed=0)
    batch = batches[number]
    assert all(
        t.isfinite().all()
        for t in (batch.noisy, batch.truth, batch.weight, *batch.noise, *batch.own)
    )
    assert torch.equal(batch.noisy, batches[number].noisy)


@given(
    st.sampled_from([0, 1, 2, 4, 8, 32]), st.floats(0.5, 1), st.floats(0, 0.9), st.floats(0, 0.9)
)
def test_the_scanner_makes_the_noise_that_it_reports(coils, band, taper, g_factor):
    protocol = Protocol(0.05, coils, (band, 1), taper=taper, g_factor=g_factor)
    head, rng = np.ones((160, 160), bool), np.random.default_rng(0)
    air, tissue = (
        acquire(np.full((1, 160, 160), v, np.float32), head, protocol, rng) for v in (0, 50)
    )
    noise = (tissue.noisy[0] - tissue.truth) / tissue.level
    assert noise.std() == pytest.approx(1, rel=0.04)
    assert np.mean(noise[1:] * noise[:-1]) == pytest.approx(tissue.correlation[0], abs=0.06)
    assert error(air.noisy[0] / air.level, 0) == pytest.approx(air.floor or 1, rel=0.04)


@pytest.mark.parametrize("name", sorted(set(RECIPES) - {"polish", "own-images", "large-crops"}))
def test_each_model_takes_a_step_and_loads(pack, tmp_path, name, monkeypatch):
    monkeypatch.setattr(loop, "VALIDATION_BATCHES", 1)
    [progress] = loop.train(pack, name, tmp_path, minutes=1e-4)
    assert progress.steps == 1
    image = noisy(brain())
    assert 0 < error(Network.load(tmp_path / loop.WEIGHTS)(image), image) < 0.05
    with pytest.raises(Conflict, match=name):
        next(loop.train(pack, "dncnn" if name == "default" else "default", tmp_path, 1))


@pytest.mark.parametrize(
    ("stage", "parts"),
    [
        ("polish", ("unet.fusions.",)),
        ("own-images", ("first_own.", "unet.own.")),
        ("large-crops", ("estimator.", "first", "unet.")),
    ],
)
def test_a_last_stage_moves_its_own_parts_alone(pack, tmp_path, monkeypatch, stage, parts):
    monkeypatch.setattr(loop, "VALIDATION_BATCHES", 1)
    list(loop.train(pack, stage, tmp_path, 1e-4, weights.SHIPPED))
    before, after = (
        weights.load(p)[0].state_dict() for p in (weights.SHIPPED, tmp_path / loop.WEIGHTS)
    )
    moved = {key for key in before if not torch.equal(before[key], after[key])}
    assert all(any(key.startswith(part) for key in moved) for part in parts)
    assert all(key.startswith(parts) for key in moved)


def test_an_estimator_that_comes_alone_is_held_fixed(pack, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "VALIDATION_BATCHES", 1)
    given = {k: v for k, v in load_file(weights.SHIPPED).items() if k.startswith("estimator.")}
    save_file(given, tmp_path / "estimator")
    list(loop.train(pack, "default", tmp_path, 1e-4, tmp_path / "estimator"))
    trained = load_file(tmp_path / loop.WEIGHTS)
    assert all(torch.equal(trained[key], tensor) for key, tensor in given.items())
    assert trained["unet.last.weight"].any()


def test_training_learns(pack, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "WARM_UP_STEPS", 5)
    monkeypatch.setattr(loop, "VALIDATION_BATCHES", 1)
    run = loop.train(pack, "default", tmp_path, minutes=60)
    assert [next(run).steps for _ in range(60)] == list(range(1, 61))
    engine, clean = Network.load(tmp_path / loop.WEIGHTS).engine, brain(110, SHAPE)
    image = noisy(clean, 0.1)
    told = replace(engine.estimate([image])[0].told(0.1), floor=2**0.5, correlation=(0, 0))
    [(_, denoised)] = engine.denoise([Task(image, told)])
    assert error(denoised, clean) < 0.6 * error(image, clean)


def test_the_command_trains_on_a_folder_stops_and_resumes(tmp_path):
    for n in range(4):
        (tmp_path / f"data/{n}").mkdir(parents=True)
        (tmp_path / f"data/{n}/t1.png").write_bytes(png((brain(70 + n, SHAPE) * 200).astype("u1")))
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
        states.append(torch.load(tmp_path / "runs/default/checkpoint.pt"))
    assert (
        0 < states[0]["step"] < states[1]["step"] == states[1]["optimisers"][1]["state"][0]["step"]
    )
    assert weights.load(tmp_path / "runs/default/weights.safetensors")[1].startswith(
        "cstd-default-"
    )


def test_a_resumed_run_goes_on_lowering_its_learning_rate(pack, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "VALIDATION_BATCHES", 1)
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
